#!/usr/bin/env bash
# Installs the S3 server that the tests start. They look for it in the cache, and then on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

version=4.18
folder=$cache/seaweedfs

installed() { [[ -x $folder/bin/weed ]] || have weed; }

if ! installed; then
    lock_cache
    installed || conda_create "$folder" "seaweedfs=$version" ||
        die "the tests need SeaweedFS $version. Install micromamba or conda and run this again, or put its \`weed\` on the PATH."
fi
