//! Archives: writing them, querying them, and starting nodes from them.

mod crossing;
mod query;
mod writing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stylus_broker::disk::Folder;
use stylus_broker::{Broker, Options};
use stylus_client::Client;
use stylus_client::clock::SystemClock;
use stylus_tests::{Finished, Process, wait};

use crate::support::pipeline::source;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows;
use crate::support::services::Services;

const BRIEF: &str = "retention = \"1ms\"\n";

/// Appended to `events.jsonl` by several tests. None of the first three is a row for a node that reads every column.
const ODD: &[u8] = b"not json \xff\n\
    {\"id\":-1,\"ts\":\"2024-03-01T00:00:00Z\",\"name\":\"odd\",\"n\":\"seven\"}\n\
    {\"id\":-2,\"name\":\"odd\"}\n\
    { \"id\": -3, \"ts\": 1709251200, \"name\": \"odd\", \"n\": 1.0, \"colour\": \"red\" }\n";

/// The stream `events`, archived in the folder `history` with little delay, and with any `more` keys.
fn archived(partitions: usize, more: &str) -> String {
    source(partitions) + "archive = { to = \"history\", every = \"30ms\" }\n" + more
}

#[track_caller]
fn ask(project: &Project, code: i32, flags: &str, sql: &str) -> Finished {
    let mut command = project.command(format!("query {flags}").trim());
    assert_exit(code, Process::spawn(command.arg(sql)).unwrap().finish().unwrap())
}

#[track_caller]
pub fn query(project: &Project, sql: &str) -> Vec<Value> {
    rows::parse(&ask(project, 0, "", sql).stdout)
}

/// The files of the archive in `history`.
pub fn files(project: &Project) -> Vec<PathBuf> {
    let inside = |folder: PathBuf| project.list(&folder.to_string_lossy());
    project.list("history").into_iter().flat_map(inside).flat_map(inside).collect()
}

/// Has retention delete every record of `stream`, while no broker runs. A broker's own first pass is 10 s away.
fn expire(project: &Project, stream: &str) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let disk = Arc::new(Folder::open(&project.path(".stylus/broker")).unwrap());
        let options = Options { retention_interval: Duration::from_millis(10), ..Options::default() };
        let broker = Broker::open(disk, Arc::new(SystemClock), options).unwrap();
        let client = Client::new(broker.network(), "this process", None);
        let emptied = async {
            while client.stream(stream).await.unwrap().partitions.iter().any(|extent| extent.start < extent.end) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(wait::PATIENCE, emptied).await.expect("retention has not emptied the stream");
        broker.close().await;
    });
}

/// Archives what `events` holds, with no drain, and has retention delete it from the log.
fn leave_only_in_archive(project: &Project) {
    let services = Services::new(project);
    let (broker, writer) = (services.broker(), services.node("events.archive"));
    project.await_caught_up("events.archive");
    stop(writer);
    stop(broker);
    expire(project, "events");
}

/// Leaves an empty data folder. With none at all, commands would try the default port, which may be anyone's.
fn lose_log(project: &Project) {
    project.lose(".stylus");
    std::fs::create_dir_all(project.path(".stylus/broker")).unwrap();
}
