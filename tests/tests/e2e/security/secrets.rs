//! Secrets are planted wherever one can go, made to fail, and then sought in all that Stylus shows and stores.

use std::io::{Read, Write};
use std::net::TcpListener;

use stylus_tests::redis::Redis;
use stylus_tests::{Signal, wait};

use super::{Server, files, project};
use crate::sinks::receiver::Receiver;
use crate::support::events::disordered;
use crate::support::pipeline::{source, windowed};
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;

/// Every secret has this in it.
const MARK: &str = "hush";
const TOKEN: &str = "hush-the-admins-token";

const NODES: &str = r#"
[streams.far]
broker = "${FAR}"
token = "${ENTRY}"
columns = { id = "int" }

[nodes.salted]
sql = "SELECT md5(concat('${SALT}', name)) AS who, count(*) AS hits FROM events GROUP BY md5(concat('${SALT}', name))"

[nodes.script]
python = "careless.py"
inputs = ["events"]
params = { login = { word = "${WORD}" } }

[nodes.program]
command = ["sh", "-c", "echo \"inherited [$STYLUS_TOKEN$ENTRY] and given ${API_KEY}\" >&2; cat"]
inputs = ["events"]

[nodes.hook]
inputs = ["events"]
sink = { webhook = "http://ann:hush-login@${HOOK}/hush-path?key=hush-query", headers = { X-Key = "hush-header" } }

[nodes.table]
inputs = ["events"]
sink = { postgres = "postgres://ann:hush-postgres@${POSTGRES}/shop?sslmode=disable" }

[nodes.cached]
sql = "SELECT name, count(*) AS hits FROM events GROUP BY name"
state = "redis://:hush-redis@${REDIS}"
"#;

const CARELESS: &str = r#"
import os

def process(record, context):
    print("inherited", [name for name in ("STYLUS_TOKEN", "ENTRY") if name in os.environ], "and given", context.params)
    raise ValueError("cannot log in with " + context.params["login"]["word"])
"#;

/// A PostgreSQL server as far as its refusal of a password.
fn unwelcoming() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let fields = b"SFATAL\0C28P01\0Mno such login\0\0";
    let refusal = [&b"E"[..], &(fields.len() as u32 + 4).to_be_bytes(), fields].concat();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            for answer in [&b"R\0\0\0\x08\0\0\0\x03"[..], &refusal] {
                let _ = socket.read(&mut [0; 1024]).and_then(|_| socket.write_all(answer));
            }
        }
    });
    address
}

#[test]
fn no_secret_is_shown_or_stored() {
    let (redis, postgres) = (Redis::with("--requirepass another").unwrap(), unwelcoming());
    let hook = Receiver::start(None, |_, number| Some(if number == 0 { "503 Busy" } else { "400 Bad" }.into()));
    let cloud = Receiver::start(None, |_, _| Some("403 Forbidden".into()));
    let other = project("name = \"far\"", "127.0.0.1").with(&[("STYLUS_TOKEN", "hush-the-far-token")]);
    let far = Server::start(&other, "127.0.0.1", "broker");
    let project = project(&(source(1) + NODES), "127.0.0.1").with(&[
        ("STYLUS_TOKEN", TOKEN),
        ("FAR", &far.native),
        ("ENTRY", "hush-the-far-token"),
        ("SALT", "hush-salt"),
        ("WORD", "hush-word"),
        ("API_KEY", "hush-argument"),
        ("HOOK", &hook.address),
        ("POSTGRES", &postgres),
        ("REDIS", redis.url().trim_start_matches("redis://")),
        ("AWS_ENDPOINT_URL", &format!("http://{}", cloud.address)),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "hush-id"),
        ("AWS_SECRET_ACCESS_KEY", "hush-key"),
        ("AWS_SESSION_TOKEN", "hush-session"),
    ]);
    project.write("careless.py", CARELESS);
    project.write("tokens", "read hush-the-readers-token\n");
    let server = Server::starting(&project, "0.0.0.0", "run --tokens tokens");
    let properties = "security.protocol = \"SASL_PLAINTEXT\"\nsasl.mechanism = \"PLAIN\"\nsasl.username = \"ann\"";
    let on_kafka =
        Project::new(&format!("{}[kafka.properties]\n{properties}\nsasl.password = \"hush-kafka\"", windowed(1, 1)));
    let on_kafka = on_kafka.spawn(&format!("status --broker kafka://{}", far.kafka));

    let mut shown = Vec::new();
    project.produce(&disordered(1, 3));
    let failures = [
        "given {'login': {'word': '${WORD}'}}",
        "inherited [] and given ${API_KEY}",
        "503",
        "no such login",
        "cached/0: error",
    ];
    for words in failures {
        wait::until(words, || server.process.log().contains(words)).unwrap();
    }
    assert_mentions(&server.process.log(), &["inherited [] and given {"]);
    for (node, detail) in [("script", "cannot log in with ${WORD}"), ("hook", "400")] {
        let rejects = || project.run(&format!("consume {node}.rejects")).stdout;
        wait::until(detail, || rejects().contains(detail)).unwrap();
    }
    project.await_caught_up("salted");
    wait::until("an upload", || !project.checkpoints("salted", "store").is_empty()).unwrap();
    shown.extend(server.process.pid().children().into_iter().map(|child| child.arguments()));
    for path in
        ["/", "/metrics", "/keys", "/keys/salted", "/streams/script.rejects", "/streams/hook.rejects", "/streams/far"]
    {
        shown.extend([TOKEN, "hush-a-wrong-token"].map(|token| server.ask_with(token, path, &[]).1));
    }
    for (code, variable, value, arguments) in [
        (0, "STYLUS_TLS_KEY", "hush-a-key", "--help"),
        (0, "UNUSED", "", "check"),
        (0, "UNUSED", "", "status"),
        (0, "UNUSED", "", "status --json"),
        (0, "UNUSED", "", "checkpoints salted --json"),
        (0, "UNUSED", "", "state salted"),
        (0, "UNUSED", "", "replay script"),
        (2, "STYLUS_TOKEN", "hush-a-wrong-token", "status"),
        (2, "STYLUS_TOKEN", "hush with spaces", "status"),
        (2, "STYLUS_TOKEN_FILE", "hush-for-a-path", "status"),
        (2, "STYLUS_TOKENS", "read hush-for-a-path", "monitor --http 127.0.0.1:0"),
        (2, "STYLUS_BROKER", "tls://ann:hush@127.0.0.1:0", "check"),
        (2, "STYLUS_BROKER", "kafka://ann:hush@127.0.0.1:0", "check"),
        (2, "STYLUS_STORE", "s3://id:hush@bucket", "check"),
        (2, "ENTRY", "hush-a-wrong-token", "consume far"),
        (2, "REDIS", "hush?", "check"),
        (2, "HOOK", "hush hush", "check"),
        (2, "POSTGRES", "127.0.0.1:hush", "check"),
    ] {
        let finished = assert_exit(code, project.run_with(&[(variable, value)], arguments));
        shown.extend([finished.stdout, finished.log]);
    }
    let misfit = "[nodes.sifted]\nprocessor = \"sift\"\ninputs = [\"events\"]\nparams = { poison = \"${WORD}\" }";
    let misfit = Project::new(&(source(1) + misfit)).with(&[("WORD", "hush-word")]).exits(2, "check").log;
    assert_mentions(&misfit, &["\"${WORD}\""]);
    let store = project.run_with(&[], "checkpoints salted --store s3://bucket/path");
    assert!(store.code != Some(0) && !cloud.requests().is_empty(), "{store:?}");
    wait::until("a Kafka client to be refused", || far.process.log().contains("the password is not")).unwrap();
    let on_kafka = on_kafka.finish().unwrap();
    assert_mentions(&on_kafka.log, &["SASL authentication error"]);
    shown.extend([misfit, store.log, on_kafka.log, server.process.stop(Signal::TERM).unwrap().log, far.process.log()]);

    for text in shown {
        assert!(!text.contains(MARK), "a secret is shown:\n{text}");
    }
    let stored = [files(&project.path(".stylus")), files(&other.path(".stylus"))].concat();
    assert!(stored.iter().any(|file| file.to_string_lossy().contains("store/shop/salted/0/manifests")));
    for file in stored {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(MARK), "{file:?} holds a secret");
    }
}
