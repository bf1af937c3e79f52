#!/bin/sh
# Runs a command with the programs that the slower tests start. Those that are missing are installed first:
# PostgreSQL and Chromium from Debian, and Temporal, llama.cpp and Ollama from conda-forge, into .cache.
set -eu

has() { command -v "$1" >/dev/null; }

from_debian() {
    has apt-get || { echo "Install these, and put them on PATH: $*" >&2; exit 2; }
    if [ "$(id -u)" = 0 ]; then as_root=env; else as_root=sudo; fi
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# from_conda PROGRAM PACKAGE prints the program's path.
from_conda() {
    command -v "$1" && return
    prefix="$PWD/.cache/$1"
    if [ ! -x "$prefix/bin/$1" ]; then
        has micromamba || { echo "Install $1, or micromamba to fetch it, and put it on PATH." >&2; exit 2; }
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$2" >&2
    fi
    echo "$prefix/bin/$1"
}

has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || from_debian postgresql
[ -n "${CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome ||
    from_debian chromium fonts-dejavu-core
TEMPORAL=${TEMPORAL:-$(from_conda temporal temporalio-cli)}
LLAMA_SERVER=${LLAMA_SERVER:-$(from_conda llama-server 'llama.cpp=*=cpu*')}
OLLAMA=${OLLAMA:-$(from_conda ollama 'ollama=*=cpu*')}
export TEMPORAL LLAMA_SERVER OLLAMA
exec "$@"
