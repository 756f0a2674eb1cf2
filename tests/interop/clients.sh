#!/usr/bin/env bash
# Tests the binary that STYLUS_BIN names with real Kafka clients, which it installs first. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

[[ -f ${STYLUS_BIN:-} && -x $STYLUS_BIN ]] || die "set STYLUS_BIN to the binary to test, such as target/release/stylus."
STYLUS_BIN=$(realpath "$STYLUS_BIN")
cd "$here"

export GOTOOLCHAIN=local CGO_ENABLED=0 PYTHONDONTWRITEBYTECODE=1 RUFF_NO_CACHE=true

have_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
have_node() { have npm && node -e 'process.exit(parseInt(process.versions.node) < 18 ? 1 : 0)' 2>/dev/null; }
# Fails if go.mod asks for a later Go.
have_go() { go -C drivers/go list -m &>/dev/null; }

install_python() {
    python3 -m venv "$1" &&
        "$1/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: --requirement requirements.txt
}

install_kafkajs() {
    cp drivers/node/package*.json "$1" &&
        npm ci --prefix "$1" --silent --ignore-scripts --no-audit --no-fund --no-update-notifier
}

build_java() { javac -Xlint:all,-path,-classfile -Werror -cp "$class_path" -d "$1" drivers/java/Driver.java; }
build_go() { go -C drivers/go build -buildvcs=false -o "$1/driver" .; }

need have_python python=3.11 "Python 3.11 or later, with venv"
need have_node nodejs=22 "Node.js 18 or later, with npm"
need have_go go-nocgo "Go $(sed -n 's/^go //p' drivers/go/go.mod) or later"
need "have kcat" kafkacat=1.7.1 kcat
need_java
class_path=$(./kafka.sh install)

venv=$cache/python-$(fingerprint requirements.txt)
kafkajs=$cache/kafkajs-$(fingerprint drivers/node/package-lock.json)
java_driver=$cache/java-driver-$(fingerprint pom.xml drivers/java/*)
go_driver=$cache/go-driver-$(fingerprint drivers/go/*)
once "$venv" install_python
once "$kafkajs" install_kafkajs
once "$java_driver" build_java
once "$go_driver" build_go

"$venv/bin/ruff" check --quiet .
"$venv/bin/ruff" format --check --quiet .
unformatted=$("$(go env GOROOT)/bin/gofmt" -l drivers/go)
[[ -z $unformatted ]] || die "run gofmt on $unformatted."
go -C drivers/go vet -buildvcs=false .

# The tests mostly wait for the clients' timers, so several run at once.
export STYLUS_BIN CLASSPATH=$java_driver NODE_PATH=$kafkajs/node_modules GO_DRIVER=$go_driver/driver
exec "$venv/bin/pytest" --numprocesses 4 --dist worksteal "$@"
