#!/usr/bin/env bash
# Installs the Spark that backfills are tested on, and prints the folder to put on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

version=4.1.4
folder=$cache/pyspark-$version

pip_install() {
    have python3 || return
    say "installing Spark $version into $folder"
    python3 -m venv --clear "$folder" >&2 &&
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "pyspark==$version" >&2 &&
        touch "$folder/.complete"
}

if [[ ! -e $folder/.complete ]]; then
    lock_cache
    [[ -e $folder/.complete ]] || pip_install ||
        die "could not install Spark. It needs Python 3 with venv (sudo apt-get install python3-venv)."
fi
if ! have java && [[ ! -e $folder/bin/java ]]; then
    lock_cache
    conda_create "$folder/java" openjdk=17 && ln -s "$folder/java/bin/java" "$folder/bin/java" ||
        die "Spark needs Java 17 or later. Put it on the PATH, or install micromamba and run this again."
fi
echo "$folder/bin"
