#!/usr/bin/env bash
# Installs the Quix Streams that the benchmark compares with, and prints the path of the Python that has it.
set -euo pipefail
cd "$(dirname "$0")/../.."
source ops/setup/common.sh

version=3.28.1
venv_with "$cache/quixstreams-$version" "quixstreams==$version"
