#!/usr/bin/env bash
# Installs Node and the packages of tests/console, and runs its arguments in that folder with them on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

have_node() { have npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; }

have_node || PATH=$cache/nodejs/bin:$PATH
have_node || (lock_cache && conda_create "$cache/nodejs" "nodejs>=20") ||
    die "checking the console needs Node 20 or later. Put it on the PATH, or install micromamba and run this again."

cd tests/console
if ! cmp -s package-lock.json node_modules/.installed; then
    say "installing TypeScript, Prettier and Playwright into $PWD/node_modules"
    npm ci --silent --ignore-scripts --no-audit --no-fund >&2
    cp package-lock.json node_modules/.installed
fi
PATH=$PWD/node_modules/.bin:$PATH exec "$@"
