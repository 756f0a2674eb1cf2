#!/usr/bin/env bash
# Makes sure of Cargo, the C and C++ compilers, libclang, which generates RocksDB's bindings, and what librdkafka needs.
# Arguments name further programs, each in the Debian package of its name.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

have_libclang() {
    # Whoever sets this knows where theirs is, and bindgen looks nowhere else.
    [[ -n ${LIBCLANG_PATH:-} ]] && return
    local places=(/usr/lib /usr/lib64 /usr/local/lib /usr/lib/*-linux-* /usr/lib*/llvm*/lib* /usr/lib/llvm/*/lib*) place
    have llvm-config && places+=("$(llvm-config --libdir)")
    have xcode-select && places+=("$(xcode-select -p)"/{,Toolchains/*/}usr/lib)
    for place in "${places[@]}"; do
        # The library is of no use without Clang's own headers, which some systems package apart.
        if compgen -G "$place/libclang.*" >/dev/null || compgen -G "$place/libclang-[0-9]*.so*" >/dev/null; then
            compgen -G "$place/clang/*/include/stddef.h" >/dev/null && return
            compgen -G "$place/../lib/clang/*/include/stddef.h" >/dev/null && return
        fi
    done
    return 1
}

apt_install() {
    local run=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    have apt-get || return
    if ((EUID != 0)); then
        have sudo && sudo -n true 2>/dev/null || return
        run=(sudo -n "${run[@]}")
    fi
    say "installing $*"
    # One unreachable source fails the update, though the others may hold all that is needed.
    "${run[@]}" update >&2 || true
    "${run[@]}" install --yes --no-install-recommends "$@" >&2
}

rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
have cargo || die "cargo is not on the PATH. Install Rust $rust or later, for example with rustup."

missing=()
for program in "$@"; do have "$program" || missing+=("$program"); done
compiler=${CC:-cc} cxx_compiler=${CXX:-c++}
have "${compiler%% *}" && have "${cxx_compiler%% *}" || missing+=(build-essential)
have_libclang || missing+=(libclang-dev)
have pkg-config || missing+=(pkg-config)
[[ -n ${OPENSSL_DIR:-} ]] || pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
pkg-config --exists zlib 2>/dev/null || missing+=(zlib1g-dev)
((${#missing[@]} == 0)) || apt_install "${missing[@]}" || die "the build needs packages that could not be installed from here:
    Debian, Ubuntu   sudo apt-get update && sudo apt-get install ${missing[*]}
    Fedora           sudo dnf install gcc-c++ clang-devel pkgconf openssl-devel zlib-devel
    Arch             sudo pacman -S gcc clang pkgconf openssl zlib
    macOS            xcode-select --install
If libclang is installed somewhere unusual, set LIBCLANG_PATH to its folder."
