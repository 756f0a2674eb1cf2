//! One Apache Kafka broker on loopback, and its tools.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use stylus_tests::{Pid, wait};

use super::output;
use crate::Result;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/kafka.sh");

/// What a JVM is set up for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sizing {
    Fast,
    Lean,
}

/// Dropping it stops the broker.
pub struct Kafka {
    pub servers: String,
    process: Child,
}

impl Kafka {
    /// With an empty log in `folder`.
    pub fn start(folder: &Path, sizing: Sizing) -> Result<Self> {
        let name = if sizing == Sizing::Fast { "fast" } else { "lean" };
        let data = folder.join(format!("kafka-{name}"));
        let sockets = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (port, controller) = (sockets[0].local_addr()?.port(), sockets[1].local_addr()?.port());
        let ports = ["--ports".into(), port.to_string(), "--controller-ports".into(), controller.to_string()];
        output(Command::new(SCRIPT).arg("format").arg(&data).args(ports))?;
        drop(sockets);
        let mut run = Command::new(SCRIPT);
        run.arg("run").arg(&data).arg("1").env("KAFKA_LOG_LEVEL", "warn").env("KAFKA_SIZING", name);
        let process =
            run.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(data.with_extension("log"))?).spawn()?;
        let kafka = Self { servers: format!("127.0.0.1:{port}"), process };
        wait::until("Kafka to listen", || TcpStream::connect(&kafka.servers).is_ok())?;
        Ok(kafka)
    }

    pub fn pid(&self) -> Pid {
        Pid(self.process.id())
    }
}

/// One of Kafka's tools, in a JVM that is set up for speed.
pub fn tool(class: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(["tool", &format!("org.apache.kafka.tools.{class}")]).env("KAFKA_SIZING", "fast");
    command
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
