#!/usr/bin/env bash
# Installs ruff and mypy, and prints the path of the Python that has them.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

ruff=0.17.8 mypy=2.4.1
folder=$cache/ruff-$ruff-mypy-$mypy
python=$folder/bin/python

pip_install() {
    have python3 || return
    say "installing ruff and mypy into $folder"
    python3 -m venv --clear "$folder" >&2 &&
        "$python" -m pip install --quiet --disable-pip-version-check --no-compile "ruff==$ruff" "mypy==$mypy" >&2 &&
        touch "$folder/.complete"
}

if [[ ! -e $folder/.complete ]]; then
    lock_cache
    [[ -e $folder/.complete ]] || pip_install ||
        die "could not install ruff and mypy. They need Python 3 with venv (sudo apt-get install python3-venv)."
fi
echo "$python"
