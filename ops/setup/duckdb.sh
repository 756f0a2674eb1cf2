#!/usr/bin/env bash
# Installs the DuckDB that the benchmark compares with and the tests read archives with, and prints the path of the Python that has it.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

version=1.5.3
folder=$cache/duckdb-$version
python=$folder/bin/python

installed() { "$python" -I -c 'import duckdb' 2>/dev/null; }

# The wheel comes first because it is the build that DuckDB's makers tune and publish.
pip_install() {
    have python3 || return
    say "installing DuckDB $version into $folder"
    python3 -m venv --clear "$folder" >&2 &&
        "$python" -m pip install --quiet --disable-pip-version-check --only-binary :all: "duckdb==$version" >&2
}

if ! installed; then
    lock_cache
    installed || pip_install || conda_create "$folder" "python-duckdb=$version" ||
        die "could not install DuckDB. It needs Python 3 with venv (sudo apt-get install python3-venv), or micromamba."
fi
echo "$python"
