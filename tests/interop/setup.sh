# shellcheck shell=bash
# What kafka.sh and clients.sh share. Sourced, not run.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$here/../../ops/setup/common.sh"

# A lock of its own, so that these downloads do not hold up the set-up of a build.
cache=$cache/interop

# A short name for the contents of the files. What is installed from them carries it, so a changed pin installs anew.
fingerprint() { cat "$@" | cksum | cut -d ' ' -f 1; }

# need CHECK PACKAGE WHAT: makes the command CHECK succeed, if need be with a conda-forge PACKAGE put on the PATH.
need() {
    local check=$1 package=$2 what=$3
    local folder=$cache/${package%%=*}
    $check && return
    PATH=$folder/bin:$PATH
    $check && return
    (lock_cache && { $check || conda_create "$folder" "$package"; }) && hash -r && $check ||
        die "these tests need $what. Put it on the PATH, or install micromamba and run this again."
}

# once FOLDER FUNCTION: has FUNCTION fill FOLDER, unless an earlier call got to the end.
once() {
    local folder=$1 fill=$2
    [[ -e $folder/.complete ]] && return
    # In a subshell, so that nothing started later inherits the lock.
    (
        lock_cache
        [[ -e $folder/.complete ]] && exit
        say "installing $folder"
        rm -rf "$folder"
        mkdir "$folder"
        "$fill" "$folder" >&2 || die "could not install $folder"
        touch "$folder/.complete"
    )
}

have_java() {
    local release
    # The file is read because asking a JVM is slow.
    have javac && release=$(dirname "$(readlink -f "$(command -v javac)")")/../release || return
    if [[ -e $release ]]; then
        (($(sed -n 's/^JAVA_VERSION="\([0-9]*\).*/\1/p' "$release") >= 17))
    else
        javac --release 17 -version &>/dev/null
    fi
}

need_java() { need have_java openjdk=17 "a JDK, version 17 or later"; }
