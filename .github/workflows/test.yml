name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      ref:
        description: The git ref to test
        type: string
        required: true

permissions:
  contents: read

# The lint job finishes within minutes. The privileged job runs all tests.
jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.ref }}
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          check-latest: true
      - run: make lint
      - name: Check for known vulnerabilities
        if: inputs.ref == '' # a vulnerability that is published after the commit must not block its release
        run: go run golang.org/x/vuln/cmd/govulncheck@latest ./...

  privileged:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.ref }}
          fetch-depth: 0 # git describe needs the tags
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          check-latest: true
          cache: false # root has its own caches
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
          generate-run-shell: false
          post-cleanup: none
      - name: Allow unprivileged user namespaces, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Copy the source out of the home, which root in a user namespace and the jobs' users cannot enter
        run: sudo cp -R . /src
      - name: Unpack Debian's kernels for the virtual machines, as Ubuntu's archive does not have them
        run: docker run --rm --volume /src:/src debian:12 /src/scripts/vm-tools.sh /src/.tools/vm
      - name: Test as root, for PID namespaces and a private Docker daemon
        run: sudo env "PATH=$PATH" CI=true bash /src/.ci/run
