#!/usr/bin/env bash
# Installs the Redis server that the tests start. They look for it in the cache, and then on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

folder=$cache/redis

installed() { [[ -x $folder/bin/redis-server ]] || have redis-server; }

if ! installed; then
    lock_cache
    # Debian's package comes second, as it also sets up a service.
    installed || conda_create "$folder" "redis-server>=7" || ops/setup/tools.sh redis-server
fi
