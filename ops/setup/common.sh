# shellcheck shell=bash
# What the set-up scripts share. Sourced, not run.

# Outside the clone, so that it outlives `cargo clean` and serves every clone.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/stylus

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Keeps two clones from filling the cache at once. Held until the script ends.
lock_cache() {
    mkdir -p "$cache"
    if have flock; then
        exec 9>"$cache/lock"
        flock -n 9 || { say "waiting for another set-up to finish"; flock 9; }
    fi
}

# venv_with FOLDER PACKAGE...: makes a virtual environment, unless it is there, and prints the path of its Python.
venv_with() {
    local folder=$1
    shift
    [[ -e $folder/.complete ]] || lock_cache
    if [[ ! -e $folder/.complete ]]; then
        say "installing $* into $folder"
        { python3 -m venv --clear "$folder" &&
            "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"; } >&2 ||
            die "could not install $*. That needs Python 3 with venv (sudo apt-get install python3-venv)."
        touch "$folder/.complete"
    fi
    echo "$folder/bin/python"
}

# conda_create FOLDER PACKAGE: fails, leaving no folder, if there is no installer or it cannot get the package.
conda_create() {
    local folder=$1 package=$2 installer
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "installing $package with $installer into $folder"
        rm -rf "$folder"
        "$installer" create --yes --quiet --prefix "$folder" -c conda-forge --override-channels "$package" >&2 && return
        say "$installer could not install $package"
        rm -rf "$folder"
    done
    return 1
}
