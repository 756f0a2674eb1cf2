#!/usr/bin/env bash
# Puts one RocksDB library in the cache and points Cargo at it. Left alone, Cargo compiles RocksDB
# once for each profile and again for Clippy, at over 20 minutes a time on two cores.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

# The crate's version ends in that of the RocksDB it binds, as in 0.19.0+11.8.1, and only that one will do.
version=$(sed -n '/^name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p;}' Cargo.lock)
[[ -n $version ]] || die "Cargo.lock names no RocksDB version. Restore it from git."
prebuilt=$cache/rocksdb-$version
compiled=$cache/rocksdb-$version-static
config=.cargo/config.toml

have_prebuilt() { [[ -e $prebuilt/lib/librocksdb.so || -e $prebuilt/lib/librocksdb.dylib ]]; }
have_compiled() { [[ -e $compiled/lib/librocksdb.a ]]; }

# Ours holds nothing but the lines that write_config writes, with a folder named as in the cache.
config_is_users() {
    [[ -e $config ]] && grep -qvE \
        '^(\[env\]|ROCKSDB_LIB_DIR = ".*/stylus/rocksdb-[^/]*/lib"|ROCKSDB_STATIC = "1")$' "$config"
}

# Has the crate's own build script compile the library, so that its options match the bindings.
compile() {
    say "compiling RocksDB $version, once: about 25 minutes on two cores. With micromamba or conda it takes seconds."
    local folder
    folder=$(ROCKSDB_COMPILE=1 cargo build --release --package librocksdb-sys --message-format json-render-diagnostics |
        sed -n '/"build-script-executed".*librocksdb-sys[@#]/s/.*"out_dir":"\([^"]*\)".*/\1/p') ||
        die "RocksDB did not compile. It needs a compiler for C++20: GCC 11 or Clang 10, or later."
    [[ -e $folder/librocksdb.a ]] || die "the build of librocksdb-sys left no librocksdb.a in '$folder'."
    mkdir -p "$compiled/lib"
    cp "$folder/librocksdb.a" "$compiled/lib/partial"
    mv "$compiled/lib/partial" "$compiled/lib/librocksdb.a"
}

settings() {
    echo '[env]'
    if have_prebuilt; then
        echo "ROCKSDB_LIB_DIR = \"$prebuilt/lib\""
    else
        echo "ROCKSDB_LIB_DIR = \"$compiled/lib\""
        echo 'ROCKSDB_STATIC = "1"'
    fi
}

write_config() {
    [[ -e $config && $(<"$config") == "$(settings)" ]] && return
    mkdir -p .cargo
    settings >"$config"
}

if [[ -n ${ROCKSDB_LIB_DIR:-} ]]; then
    # The environment wins over the file, but our ROCKSDB_STATIC would still apply to the user's library.
    if ! config_is_users && grep -qs ROCKSDB_STATIC "$config"; then rm "$config"; fi
    exit
fi
config_is_users && grep -q '^[^#]*ROCKSDB_LIB_DIR' "$config" && exit

if ! have_prebuilt && ! have_compiled; then
    lock_cache
    have_prebuilt || have_compiled || conda_create "$prebuilt" "rocksdb=$version" || compile
fi

if config_is_users; then
    say "$config is your own, so it is left as it is. Add this to it, or Cargo compiles RocksDB for each profile:"
    settings >&2
else
    write_config
fi
