#!/bin/bash
# Publishes versions 98.0.0 and 99.0.0 of the real npm and pip, and a repository, in /packages, which PACKAGES_URL serves.
# Then installs the older versions in the home, which fills the caches.
set -euo pipefail
cd "$(mktemp -d)"

cp -R /toolchains/node/lib/node_modules/npm package
unzip -q /usr/share/python-wheels/pip-*.whl -d wheel
git init -q --initial-branch main /packages/plugins
for version in 98.0.0 99.0.0; do
	# Each version has a file that the other lacks.
	rm -f package/only-* wheel/pip/only-* /packages/plugins/only-*
	touch {package,wheel/pip,/packages/plugins}/only-$version

	sed -i "s/^  \"version\": .*/  \"version\": \"$version\",/" package/package.json
	tar --use-compress-program 'gzip -1' -cf /packages/npm-$version.tgz package

	mv wheel/pip-*.dist-info wheel/pip-$version.dist-info
	sed -i "s/^__version__ = .*/__version__ = '$version'/" wheel/pip/__init__.py
	sed -i "s/^Version: .*/Version: $version/" wheel/pip-$version.dist-info/METADATA
	(cd wheel && zip -1qr /packages/pip-$version-py3-none-any.whl .)

	echo $version >/packages/plugins/version
	git -C /packages/plugins add --all
	git -C /packages/plugins -c user.name=test -c user.email=test@example.test commit -qm $version
	[[ -d ~/.plugins ]] || git clone -q file:///packages/plugins ~/.plugins
done

npm install --global "$PACKAGES_URL/npm-98.0.0.tgz"
PYTHONPATH=wheel python3 -m pip install --user --ignore-installed "$PACKAGES_URL/pip-98.0.0-py3-none-any.whl"
python3 -m venv --without-pip --system-site-packages "$RUNNER_TOOL_CACHE/python"
printf '%s\n' 'module app' 'require example.test/greeting v1.0.0' >go.mod
GOPROXY=$MODULES_URL go build example.test/greeting

npm config set fund=false
printf '%s\n' '[registry]' 'default = "internal"' >"$CARGO_HOME/config.toml"
rm -rf "$PWD"
