//! A real S3 server, SeaweedFS, on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde_json::json;
use stylus_tests::{Pid, Process, installed, wait};
use tempfile::TempDir;

use super::project::Project;

pub const STORE: &str = "s3://checkpoints/of/tests";
const KEY: &str = "AKIDOFTHETESTS";
const SECRET: &str = "secret-of-the-tests";
/// Each takes two ports, the second for gRPC.
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];
/// SeaweedFS makes this many for a bucket's first object.
const FIRST_VOLUMES: usize = 7;

pub struct S3 {
    server: Process,
    first_port: u16,
    _folder: TempDir,
}

impl S3 {
    /// A server with an empty bucket, which has taken a first write.
    pub fn start() -> Self {
        let (folder, first_port) = (TempDir::with_prefix("stylus-s3-").unwrap(), free_ports());
        let keys = json!([{ "accessKey": KEY, "secretKey": SECRET }]);
        let users = json!({ "identities": [{ "name": "tests", "credentials": keys, "actions": ["Admin"] }] });
        fs::write(folder.path().join("users.json"), users.to_string()).unwrap();
        let mut command = Command::new(installed("seaweedfs", "weed"));
        command.current_dir(folder.path()).env_clear().env("HOME", folder.path()).args(
            "-logtostderr server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
             -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0 -filer.localSocket=filer.sock \
             -s3 -s3.config=users.json -s3.iam=false -s3.port.iceberg=0 -s3.localSocket=s3.sock"
                .split(' '),
        );
        for (part, port) in PARTS.iter().zip((first_port..).step_by(2)) {
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", port + 1)]);
        }
        let server = Process::spawn(&mut command).expect("SeaweedFS is missing; ops/setup/seaweedfs.sh installs it");
        let mut s3 = Self { server, first_port, _folder: folder };
        let is_ready = || {
            assert!(s3.server.is_running(), "SeaweedFS ended before it was ready");
            // Not a request, as its S3 port keeps the connection open for two minutes after the answer.
            TcpStream::connect(s3.address("s3")).is_ok() && s3.write_first_object().is_ok_and(|it| it.contains(" 201 "))
        };
        wait::until("SeaweedFS", is_ready).unwrap();
        // It can pause for 10 s between two of them, and holds up writes meanwhile.
        let has_volumes = || s3.server.log().matches("Registered Volume").count() >= FIRST_VOLUMES;
        wait::until("the bucket's volumes", has_volumes).unwrap();
        s3
    }

    fn address(&self, part: &str) -> String {
        format!("127.0.0.1:{}", self.first_port + 2 * PARTS.iter().position(|it| *it == part).unwrap() as u16)
    }

    /// Through the filer, which needs no signature and makes the bucket on the way.
    fn write_first_object(&self) -> std::io::Result<String> {
        let (mut socket, mut answer) = (TcpStream::connect(self.address("filer"))?, String::new());
        socket.set_read_timeout(Some(wait::PATIENCE))?;
        socket.write_all(b"PUT /buckets/checkpoints/first HTTP/1.0\r\nHost: filer\r\nContent-Length: 1\r\n\r\n1")?;
        socket.read_to_string(&mut answer).map(|_| answer)
    }

    /// The name and text of each object under `prefix` in the bucket.
    pub fn objects(&self, prefix: &str) -> Vec<(String, String)> {
        self.download(prefix).into_iter().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap())).collect()
    }

    /// The same, as bytes.
    pub fn download(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        #[allow(deprecated, reason = "it is the only provider that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder =
            AmazonS3Builder::new().with_endpoint(format!("http://{}", self.address("s3"))).with_allow_http(true);
        let builder = builder.with_bucket_name("checkpoints").with_access_key_id(KEY).with_secret_access_key(SECRET);
        let bucket = &builder.build().unwrap();
        let read = |object: ObjectMeta| async move {
            let bytes = bucket.get(&object.location).await?.bytes().await?;
            Ok((object.location.to_string(), bytes.into()))
        };
        let objects = bucket.list(Some(&prefix.into())).and_then(read).try_collect();
        tokio::runtime::Runtime::new().unwrap().block_on(objects).unwrap()
    }

    pub fn pid(&self) -> Pid {
        self.server.pid()
    }

    /// A project whose file names this server's bucket as its store.
    pub fn project(&self, pipeline: &str) -> Project {
        let project = Project::new(pipeline).with(&[
            ("AWS_ENDPOINT_URL", &format!("http://{}", self.address("s3"))),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]);
        project.edit("[checkpoints]", &format!("[checkpoints]\nstore = \"{STORE}\""));
        project
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // No flag moves these sockets.
        for (part, port) in PARTS.iter().zip((self.first_port + 1..).step_by(2)) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}

/// The first of eight. They are below those that the kernel hands out, so no other test is given one.
fn free_ports() -> u16 {
    let are_free = |first: &u16| (*first..first + 8).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::iter::repeat_with(|| 8 * fastrand::u16(1_500..4_000)).find(are_free).unwrap()
}
