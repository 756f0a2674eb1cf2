#!/usr/bin/env bash
# Installs the `prometheus` and `promtool` that the tests run. They look for them in the cache, and then on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

folder=$cache/prometheus

installed() { [[ -x $folder/bin/prometheus && -x $folder/bin/promtool ]] || { have prometheus && have promtool; }; }

# Debian's package is only unpacked: installing it would start a service.
unpack() (
    have apt-get && have dpkg-deb || exit
    say "unpacking the package prometheus into $folder"
    scratch=$(mktemp -d "$cache/unpacking.XXXXXX") && trap 'rm -rf "$scratch"' EXIT && cd "$scratch" || exit
    download() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus >&2; }
    { download || { apt-get -qq update >&2; download; }; } && dpkg-deb --extract prometheus_*.deb . || exit
    rm -rf "$folder" && mkdir "$folder" && mv usr/bin "$folder/bin"
)

if ! installed; then
    lock_cache
    installed || unpack || die "the tests need Prometheus. Put \`prometheus\` and \`promtool\` on the PATH."
fi
