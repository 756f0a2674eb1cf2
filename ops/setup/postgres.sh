#!/usr/bin/env bash
# Prints the folder of the PostgreSQL programs that the tests start, and installs them first unless given --find.
# conda-forge's build sets up no service.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

folder=$cache/postgresql
# The server will not run as root, and the user that it runs as instead cannot enter root's home.
((EUID != 0)) || folder=/var/cache/stylus/postgresql

find_programs() {
    local place
    for place in "$folder/bin" /usr/lib/postgresql/*/bin "$(dirname "$(command -v initdb || echo /none/initdb)")"; do
        if [[ -x $place/initdb && -x $place/postgres && -x $place/psql ]]; then
            echo "$place"
            return
        fi
    done
    return 1
}

find_programs && exit
[[ ${1:-} != --find ]] || exit 1
lock_cache
umask 022
find_programs || { conda_create "$folder" postgresql && find_programs; } ||
    die "the tests need PostgreSQL 12 or later. Install micromamba or conda and run this again, or put its \`initdb\` on the PATH."
