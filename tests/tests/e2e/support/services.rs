//! The broker and the shards as services, each started and killed by the test.

use stylus_tests::sandbox::private_address;
use stylus_tests::{Process, http, wait};

use super::project::Project;

/// Starts services that agree on one broker address.
pub struct Services<'a> {
    project: &'a Project,
    pub address: String,
}

impl<'a> Services<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self { project, address: private_address().unwrap() }
    }

    /// A broker that is ready, so that client commands find it.
    pub fn broker(&self) -> Process {
        ready(self.starting_broker())
    }

    /// A broker that has only just been started.
    pub fn starting_broker(&self) -> Process {
        self.project.spawn(&format!("broker --listen {} --http 127.0.0.1:0", self.address))
    }

    /// A shard that has only just been started.
    pub fn shard(&self, node: &str, shard: usize) -> Process {
        self.project.spawn(&format!("node {node} --shard {shard} --broker {} --http 127.0.0.1:0", self.address))
    }

    /// The first shard of `node`, once it has recovered.
    pub fn node(&self, node: &str) -> Process {
        ready(self.shard(node, 0))
    }
}

pub fn ready(mut process: Process) -> Process {
    let address = process.http_address().unwrap();
    let is_ready = || {
        assert!(process.is_running(), "it ended before it was ready");
        http::get(&address, "/readyz").is_ok_and(|(status, _)| status == 200)
    };
    wait::until("a process to be ready", is_ready).unwrap();
    process
}

/// The sum of a metric over the series that have `labels`, of which there must be one.
#[track_caller]
pub fn metric(process: &Process, name: &str, labels: &[(&str, &str)]) -> f64 {
    let values = http::metric(&process.http_address().unwrap(), name, labels).unwrap();
    assert!(!values.is_empty(), "there is no {name} with {labels:?}");
    values.iter().sum()
}

/// Waits until the store has a checkpoint of the last step that the first shard of `totals` has taken.
pub fn await_upload(project: &Project) {
    project.await_caught_up("totals");
    let step = format!("-{:012}-", project.status("totals")[0]["step"].as_u64().unwrap());
    // A name with `#` is an upload under way.
    let is_it = |name: &str| name.contains(&step) && !name.contains('#');
    let uploads = || project.list(".stylus/store/shop/totals/0/manifests");
    wait::until("an upload", || uploads().iter().any(|path| is_it(&path.to_string_lossy()))).unwrap();
}
