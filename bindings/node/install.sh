# What `test` and `bench` share.
# shellcheck shell=bash source-path=SCRIPTDIR
source ../common.sh

[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit --no-fund

# Links these of the package's development dependencies into $outside/node.
link_packages() {
  local name
  for name in "$@"; do
    ln -s "$PWD/node_modules/$name" "$outside/node/node_modules"
  done
}
