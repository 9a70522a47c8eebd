# Publishes a version tag, and rebuilds the latest release's images weekly because the services reject old agents.
# Images are pushed only if the repository variable IMAGE_REGISTRY is set: see CONTRIBUTING.md.
name: release

on:
  push:
    tags: ["v*"]
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

# GitHub keeps only one pending run in a group, so with a shared group the next tag or scheduled run would cancel a release.
concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  GH_REPO: ${{ github.repository }}

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      tag: ${{ steps.choose.outputs.tag }}
    steps:
      - id: choose
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=$GITHUB_REF_NAME
          if [[ $GITHUB_EVENT_NAME != push ]]; then
            tag=$(gh release list --limit 1000 --json tagName,isLatest --jq '.[] | select(.isLatest) | .tagName')
          elif [[ ! $tag =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]]; then
            echo "::error::A release's tag must look like v1.2.3 or v1.2.3-rc.1."
            exit 1
          fi
          echo "tag=$tag" >>"$GITHUB_OUTPUT"
      - name: Report that no images will be published
        if: vars.IMAGE_REGISTRY == ''
        run: |
          echo "::notice title=No images::A release has the binaries and the chart. For images too, set the repository variable IMAGE_REGISTRY: see CONTRIBUTING.md."

  # Skipped for a rebuild, whose code passed the tests when it was tagged.
  test:
    needs: version
    if: github.event_name == 'push'
    uses: ./.github/workflows/test.yml
    with:
      ref: ${{ github.sha }}

  files:
    needs: [version, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      id-token: write
      attestations: write
    env:
      VERSION: ${{ needs.version.outputs.tag }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          check-latest: true
          cache: false
      - uses: docker/setup-buildx-action@v4
      - run: make dist
      - run: scripts/sbom.sh
      # GitHub signs for a private repository only on Enterprise Cloud.
      - name: Sign the provenance
        if: ${{ !github.event.repository.private }}
        uses: actions/attest@v4
        with:
          subject-checksums: dist/SHA256SUMS
      - name: Sign the bill of materials
        if: ${{ !github.event.repository.private }}
        uses: actions/attest@v4
        with:
          subject-checksums: dist/SHA256SUMS
          sbom-path: dist/onejob.spdx.json
      - run: scripts/publish-release.sh "$VERSION" dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  # After the files, because the image that is tagged "latest" is that of the latest release.
  images:
    needs: [version, files]
    if: >-
      !cancelled() && vars.IMAGE_REGISTRY != '' && needs.version.outputs.tag != ''
      && (needs.files.result == 'success' || github.event_name != 'push')
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
      id-token: write
      attestations: write
    strategy:
      fail-fast: false
      matrix:
        image: [onejob, onejob-github, onejob-github-full, onejob-azure, onejob-azure-full]
    env:
      VERSION: ${{ needs.version.outputs.tag }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: refs/tags/${{ env.VERSION }} # a branch of the same name would otherwise take precedence
          persist-credentials: false
      - uses: actions/setup-go@v7 # for the simulator
        with:
          go-version: "1.27"
          cache: false
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ vars.IMAGE_REGISTRY_USER || github.actor }}
          password: ${{ vars.IMAGE_REGISTRY_USER == '' && github.token || secrets.IMAGE_REGISTRY_PASSWORD }}
      - name: Build, push and check
        id: push
        env:
          GH_TOKEN: ${{ github.token }}
          NAME: ${{ vars.IMAGE_REGISTRY }}/${{ vars.IMAGE_NAMESPACE || github.repository_owner }}/${{ matrix.image }}
        run: scripts/publish-image.sh push "$NAME" "$VERSION" >>"$GITHUB_OUTPUT"
      - name: Sign
        if: ${{ !github.event.repository.private }}
        uses: actions/attest@v4
        with:
          subject-name: ${{ steps.push.outputs.name }}
          subject-digest: ${{ steps.push.outputs.digest }}
          push-to-registry: true
          create-storage-record: false
      - name: Tag
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ steps.push.outputs.name }}@${{ steps.push.outputs.digest }}
        run: scripts/publish-image.sh tag "$IMAGE" "$VERSION"
