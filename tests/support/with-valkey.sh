#!/bin/sh
# Runs a command with Valkey in place of Redis. If Valkey is not installed, the script fetches
# conda-forge's build into .venv with micromamba.
set -eu
folder=$PWD/.venv/valkey
server=$(command -v valkey-server || echo "$folder/env/bin/valkey-server")
if [ ! -x "$server" ]; then
    command -v micromamba >/dev/null || { echo "Install valkey-server or micromamba." >&2; exit 69; }
    micromamba create --yes --quiet --prefix "$folder/env" --channel conda-forge valkey-server
fi
mkdir -p "$folder/bin"
ln -sf "$server" "$folder/bin/redis-server"
ln -sf "${server%-server}-cli" "$folder/bin/redis-cli"
PATH=$folder/bin:$PATH
redis-server --version
exec "$@"
