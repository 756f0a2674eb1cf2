#!/usr/bin/env bash
# Installs Apache Kafka and runs it on loopback, in KRaft mode.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

usage() {
    cat >&2 <<'END'
usage: kafka.sh install             install Kafka if it is missing, and print the class path
       kafka.sh format DIR --ports P1[,P2,P3] --controller-ports C1[,C2,C3] [--secure-port S]
                                    prepare a cluster in DIR/1, DIR/2, ...
       kafka.sh run DIR N           become the JVM of node N
       kafka.sh tool CLASS ARGS...  become the JVM of one of Kafka's tools

--secure-port adds a SASL_SSL listener to a cluster of one. It takes PLAIN and SCRAM-SHA-256, for the user `stylus`
with the password `secret`, and its certificate is signed by DIR/ca.pem.
KAFKA_LOG_LEVEL is info for a node and warn for a tool, unless it is set.
KAFKA_SIZING is for benchmarks. `fast` gives a JVM the full compiler and the heap of Kafka's own start script, and lets
the kernel size a node's socket buffers. `lean` gives it a small heap.
END
    exit 2
}

jars=$cache/kafka-$(fingerprint "$here/pom.xml")
class_path="$jars/*"
# These JVMs are short-lived, so a quick start matters more than top speed.
jvm=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms64m -Xmx512m -Djava.awt.headless=true
    -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS
    -Dorg.slf4j.simpleLogger.showShortLogName=true)
overrides=()
case ${KAFKA_SIZING:-} in
fast)
    jvm+=(-XX:TieredStopAtLevel=4 -XX:-UseSerialGC -Xmx1g)
    # A tool's pauses delay nobody, so it gets the collector that costs least.
    [[ ${1:-} == run ]] && jvm+=(-XX:+UseG1GC) || jvm+=(-XX:+UseParallelGC -Xms1g -XX:+UseTransparentHugePages)
    overrides=(--override socket.send.buffer.bytes=-1 --override socket.receive.buffer.bytes=-1)
    ;;
lean)
    jvm+=(-Xms16m -Xmx96m -Xmn16m)
    export MALLOC_ARENA_MAX=1
    ;;
'') ;;
*) usage ;;
esac
tool=("${jvm[@]}" "-Dorg.slf4j.simpleLogger.defaultLogLevel=${KAFKA_LOG_LEVEL:-warn}")

copy_jars() {
    mvn --batch-mode --quiet --file "$here/pom.xml" -DincludeScope=runtime "-DoutputDirectory=$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

install() {
    need_java
    [[ -e $jars/.complete ]] || need "have mvn" maven=3 Maven
    once "$jars" copy_jars
}

# Writes a new CA to ca.pem in the folder, and a key and a certificate signed by it to server.pem.
certify() {
    need "have openssl" openssl=3 OpenSSL
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes) said
    said=$(cd "$1" && exec 2>&1 &&
        openssl req -x509 "${key[@]}" -keyout ca.key -out ca.pem -days 30 -subj '/CN=Stylus test CA' &&
        openssl req "${key[@]}" -keyout server.key -out server.csr -subj /CN=localhost &&
        openssl x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -days 30 -out server.crt \
            -extfile <(echo 'subjectAltName=DNS:localhost,IP:127.0.0.1') &&
        cat server.key server.crt >server.pem && rm ca.key server.key server.csr server.crt) ||
        die "could not make a certificate: $said"
}

# The settings of node $1, from the variables of `format`.
settings() {
    local node=$1 count=${#ports[@]}
    local in_sync=$((count / 2 + 1)) listeners=PLAINTEXT://127.0.0.1:${ports[$1 - 1]}
    [[ -z $secure_port ]] || listeners+=,SASL_SSL://127.0.0.1:$secure_port
    cat <<END
process.roles=broker,controller
node.id=$node
log.dirs=$dir/$node/data
listeners=$listeners,CONTROLLER://127.0.0.1:${controller_ports[node - 1]}
advertised.listeners=$listeners
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
inter.broker.listener.name=PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=$voters

offsets.topic.num.partitions=3
offsets.topic.replication.factor=$count
transaction.state.log.num.partitions=3
transaction.state.log.replication.factor=$count
transaction.state.log.min.isr=$in_sync
share.coordinator.state.topic.num.partitions=1
share.coordinator.state.topic.replication.factor=$count
share.coordinator.state.topic.min.isr=$in_sync

# Fail-over takes a few seconds.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
controller.quorum.fetch.timeout.ms=2000
controller.quorum.election.timeout.ms=1000
replica.lag.time.max.ms=6000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
# A node may wait long for the others on a busy machine.
initial.broker.registration.timeout.ms=300000

log.retention.check.interval.ms=1000
log.initial.task.delay.ms=1000
group.initial.rebalance.delay.ms=0

num.network.threads=2
num.io.threads=4
background.threads=2
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=1048576
END
    [[ -z $secure_port ]] || cat <<END

ssl.keystore.type=PEM
ssl.keystore.location=$dir/server.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
listener.name.sasl_ssl.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_stylus="secret";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=\\
    org.apache.kafka.common.security.scram.ScramLoginModule required;
END
}

format() {
    local dir=$1 ports=() controller_ports=() secure_port='' voters='' users=() jobs=() node job cluster failed=''
    shift
    while (($#)); do
        (($# >= 2)) || usage
        case $1 in
        --ports) IFS=, read -ra ports <<<"$2" ;;
        --controller-ports) IFS=, read -ra controller_ports <<<"$2" ;;
        --secure-port) secure_port=$2 ;;
        *) usage ;;
        esac
        shift 2
    done
    ((${#ports[@]} == 1 || ${#ports[@]} == 3)) || die "--ports takes one port or three."
    ((${#ports[@]} == ${#controller_ports[@]})) || die "--controller-ports takes as many ports as --ports."
    [[ -z $secure_port ]] || ((${#ports[@]} == 1)) || die "--secure-port is for a cluster of one node."
    [[ ! -e $dir/1 ]] || die "$dir holds a cluster already."

    install
    mkdir -p "$dir"
    dir=$(cd "$dir" && pwd)
    if [[ -n $secure_port ]]; then
        certify "$dir"
        users=(--add-scram 'SCRAM-SHA-256=[name=stylus,password=secret]')
    fi
    for node in $(seq ${#ports[@]}); do voters+=${voters:+,}$node@127.0.0.1:${controller_ports[node - 1]}; done
    # 16 bytes in URL-safe Base64.
    cluster=$(head -c 16 /dev/urandom | base64 | tr '+/' 'AB' | tr -d =)
    for node in $(seq ${#ports[@]}); do
        mkdir "$dir/$node"
        settings "$node" >"$dir/$node/server.properties"
        "${tool[@]}" -cp "$class_path" kafka.tools.StorageTool format --cluster-id "$cluster" \
            --config "$dir/$node/server.properties" "${users[@]}" &>"$dir/$node/format.log" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || failed=yes; done
    [[ -z $failed ]] || die "could not format $dir: $(cat "$dir"/*/format.log)"
}

case ${1:-}:$# in
install:1)
    install
    echo "$class_path"
    ;;
format:1 | tool:1) usage ;;
format:*) format "${@:2}" ;;
run:3)
    [[ -e $2/$3/server.properties ]] || die "$2 has no node $3. Make it with \`kafka.sh format\`."
    install
    # The codecs unpack their libraries to the temporary folder, and a killed JVM leaves them there.
    exec "${jvm[@]}" "-Dorg.slf4j.simpleLogger.defaultLogLevel=${KAFKA_LOG_LEVEL:-info}" "-Djava.io.tmpdir=$2/$3" \
        -cp "$class_path" kafka.Kafka "$2/$3/server.properties" "${overrides[@]}"
    ;;
tool:*)
    install
    exec "${tool[@]}" -cp "$class_path${CLASSPATH:+:$CLASSPATH}" "${@:2}"
    ;;
*) usage ;;
esac
