//! Sinks, each against the real thing.

mod commands;
pub mod database;
pub mod files;
mod mistakes;
mod postgres;
pub mod receiver;
mod webhook;

use std::path::Path;
use std::process::Command;

use stylus_tests::{Signal, wait};

use crate::support::events::Event;
use crate::support::project::Project;
use crate::support::services::{Services, ready};

pub fn sink(name: &str, input: &str, shards: usize, settings: &str) -> String {
    format!("\n[nodes.{name}]\ninputs = [\"{input}\"]\nshards = {shards}\nsink = {{ {settings} }}\n")
}

/// Produces `events` in parts, and kills a new copy of both shards of `out` at some moment of its work on each.
/// Every third copy is frozen instead, and wakes once its successor runs.
fn harass(project: &Project, services: &Services<'_>, events: &[Event]) {
    let mut random = fastrand::Rng::with_seed(events.len() as u64);
    let mut frozen = Vec::new();
    for (round, part) in events.chunks(events.len() / 9 + 1).enumerate() {
        project.produce(part);
        let copies = [0, 1].map(|shard| ready(services.shard("out", shard)));
        let woken = std::mem::take(&mut frozen);
        woken.iter().for_each(|copy: &stylus_tests::Process| copy.pid().signal(Signal::CONT).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..120)));
        if round % 3 == 0 {
            copies.iter().for_each(|copy| copy.pid().signal(Signal::STOP).unwrap());
            frozen.extend(copies);
        }
    }
}

fn await_log(process: &stylus_tests::Process, words: &str) {
    wait::until(words, || process.log().contains(words)).unwrap();
}

/// Writes `server.key`, and a `server.crt` for the address `host` that is its own authority.
fn certify(folder: &Path, host: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=tests -keyout server.key \
         -out server.crt -addext subjectAltName=IP:{host} -addext basicConstraints=critical,CA:FALSE"
    );
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
}
