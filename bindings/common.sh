# What the packages' scripts share. They run in their own folder.
# shellcheck shell=bash

root=$(cd ../.. && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
PATH=$PATH:/usr/sbin:$root/.tools/bin

# A folder outside the checkout. It goes when the script ends, as do the servers that it started.
outside=$(mktemp -d)
servers=()
trap '((${#servers[@]} == 0)) || kill "${servers[@]}"; wait; rm -rf "$outside"' EXIT

# Builds the server for tests, with these arguments for cargo, and puts it on PATH.
build_server() {
  [[ -v SLUICEGATE_IS_BUILT ]] || cargo build --quiet --locked --package sluicegate-cli "$@"
  PATH=$target/debug:$target/debug/examples:$PATH
}

# Builds for a benchmark, in the cargo profile SLUICEGATE_PROFILE, and sets `built` to the folder.
# Built by package, each library would have features of its own, and the engine be compiled once for each.
build_workspace() {
  local profile=${SLUICEGATE_PROFILE:-release}
  [[ -v SLUICEGATE_IS_BUILT ]] || cargo build --quiet --locked --profile "$profile" --workspace --lib --bins
  # shellcheck disable=SC2034
  built=$target/${profile/#dev/debug}
}

# Starts a Redis on a free port, and sets `redis` to its address.
start_redis() {
  local port
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  redis-server --bind 127.0.0.1 --port "$port" --save '' --dir "$outside" >/dev/null &
  servers+=($!)
  # shellcheck disable=SC2034
  redis=127.0.0.1:$port
  await redis-cli -p "$port" ping
}

# Runs a command until it succeeds, for up to ten seconds.
await() {
  for _ in {1..100}; do
    if "$@" &>/dev/null; then return; fi
    sleep 0.1
  done
  "$@"
}
