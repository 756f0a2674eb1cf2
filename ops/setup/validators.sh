#!/usr/bin/env bash
# Installs what checks the files of `stylus deploy`, and prints the path of the Python that has Kubernetes's schemas.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

compose=5.5.1 schemas=1.37.0

have systemd-analyze || ops/setup/tools.sh systemd
if [[ ! -x $cache/docker-compose/bin/docker-compose ]]; then
    lock_cache
    [[ -x $cache/docker-compose/bin/docker-compose ]] || conda_create "$cache/docker-compose" "docker-compose=$compose" ||
        have docker-compose ||
        die "the tests need Docker Compose. Install micromamba or conda and run this again, or put \`docker-compose\` on the PATH."
fi
venv_with "$cache/kubernetes-validate-$schemas" "kubernetes-validate==$schemas"
