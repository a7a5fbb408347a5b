# What `test` and `bench` share.
# shellcheck shell=bash source-path=SCRIPTDIR
source ../common.sh

[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit --no-fund

# Packs the package in a cargo profile, and installs it in $outside/node beside the other packages named.
install_package() {
  local name
  SLUICEGATE_PROFILE=$1 npm pack --loglevel=error --pack-destination "$outside" >/dev/null
  mkdir "$outside/node"
  npm install --silent --no-audit --no-fund --offline --prefix "$outside/node" "$outside"/sluicegate-*.tgz
  for name in "${@:2}"; do
    ln -s "$PWD/node_modules/$name" "$outside/node/node_modules"
  done
}
