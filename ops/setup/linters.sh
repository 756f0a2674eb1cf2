#!/usr/bin/env bash
# Installs ruff and mypy, and prints the path of the Python that has them.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

ruff=0.17.8 mypy=2.4.1
venv_with "$cache/ruff-$ruff-mypy-$mypy" "ruff==$ruff" "mypy==$mypy"
