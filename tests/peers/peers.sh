#!/usr/bin/env bash
# Installs Flink and Kafka Streams, and runs the benchmark's workloads on them.
set -euo pipefail
source "$(dirname "$0")/../interop/setup.sh"
here=$(cd "$(dirname "$0")" && pwd)
cache=$(dirname "$cache")/peers

usage() {
    cat >&2 <<'END'
usage: peers.sh install                                    download and compile whatever is missing
       peers.sh versions                                   print each peer's name and version
       peers.sh load SERVERS PREFIX FOLDER STREAM...       copy each FOLDER/STREAM.jsonl to a new topic PREFIXSTREAM
       peers.sh run ENGINE WORKLOAD SERVERS PREFIX FOLDER  become the JVM that runs a workload on those topics

ENGINE is flink-rocksdb, flink-heap, flink-lean or streams. WORKLOAD is a folder in tests/workloads. A run warms up,
prints `start` and `stop` around the part to be timed, and writes its rows to FOLDER/ENGINE.jsonl.
PEER_LOG_LEVEL is warn, unless it is set.
END
    exit 2
}

copy_jars() {
    mvn --batch-mode --quiet --file "$here/$peer/pom.xml" -DincludeScope=runtime "-DoutputDirectory=$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

compile() { javac --release 17 -Xlint:all -Werror -proc:none -cp "$jars/*" -d "$1" "${sources[@]}"; }

# Installs one peer and sets `class_path`. The two need different builds of RocksDB, so they share no jars.
install() {
    local peer=$1 jars classes sources=("$here"/{common,"$1"}/*.java)
    jars=$cache/$peer-jars-$(fingerprint "$here/$peer/pom.xml")
    classes=$cache/$peer-classes-$(fingerprint "$here/$peer/pom.xml" "${sources[@]}")
    need_java
    [[ -e $jars/.complete ]] || need "have mvn" maven=3 Maven
    once "$jars" copy_jars
    once "$classes" compile
    class_path="$classes:$jars/*"
}

# become JVM_OPTIONS... CLASS ARGS...
become() {
    exec java -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData -XX:+DisplayVMOutputToStderr \
        -Xlog:disable -Xlog:all=warning:stderr -Duser.timezone=UTC -Djava.net.preferIPv4Stack=true \
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=${PEER_LOG_LEVEL:-warn}" -Dorg.slf4j.simpleLogger.showDateTime=true \
        -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS -Dorg.slf4j.simpleLogger.showShortLogName=true \
        -cp "$class_path" "$@"
}

run() {
    local engine=$1 workload=$2 folder main
    local memory=(-XX:+UseParallelGC -Xms3g -Xmn1500m -Xmx6g -XX:+UseTransparentHugePages)
    [[ -d $5 ]] || die "there is no folder $5."
    folder=$(cd "$5" && pwd)
    case $engine in
    flink-rocksdb | flink-heap | flink-lean)
        [[ $engine != flink-heap ]] || memory+=(-Xmx12g)
        if [[ $engine == flink-lean ]]; then
            memory=(-XX:+UseSerialGC -Xms96m -Xmn48m -Xmx160m)
            export MALLOC_ARENA_MAX=1
        fi
        workload=$here/../workloads/$workload/flink.sql main=FlinkPeer
        [[ -e $workload ]] || die "the workload $2 has no flink.sql."
        ;;
    streams) main=StreamsPeer ;;
    *) usage ;;
    esac
    install "${engine%-*}"
    # For state and unpacked libraries. A run that was killed leaves it behind.
    local scratch=$folder/$engine.state
    rm -rf "$scratch" "$folder/$engine.jsonl"
    mkdir "$scratch"
    become "${memory[@]}" "-Djava.io.tmpdir=$scratch" \
        --add-opens=java.base/java.{lang,util,util.concurrent.atomic,nio,time}=ALL-UNNAMED \
        "peers.$main" "$engine" "$workload" "$3" "$4" "$folder"
}

case ${1:-}:$# in
install:1)
    install flink
    install streams
    ;;
versions:1)
    for peer in flink streams; do
        sed -n "s|.*<peer.version>\(.*\)</peer.version>|$peer \1|p" "$here/$peer/pom.xml"
    done
    ;;
load:[1-4]) usage ;;
load:*)
    install streams
    become -XX:+UseParallelGC -Xmx512m peers.Load "${@:2}"
    ;;
run:6) run "${@:2}" ;;
*) usage ;;
esac
