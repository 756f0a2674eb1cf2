//! The child processes of `run`. Each is restarted alone, with back-off.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::TcpListener;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::pin::{self, Pin};
use crate::commands::node::GRACE;
use crate::exit::{REFUSED, usage};
use crate::process::SUPERVISOR_VARIABLE;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A child that was killed may well run next time; one that fails by itself probably will not.
const LONGEST_PAUSE_AFTER_KILL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A child that has run for this long is healthy again.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// A drain has to end, so it gives up on a child that fails this often in a row.
const MOST_FAILURES: u32 = 4;

pub(super) enum Child {
    /// The socket stays open here, so that clients queue while the broker restarts.
    Broker(TcpListener),
    Shard {
        node: String,
        shard: u32,
    },
}

pub(super) struct Supervisor {
    /// The children's credentials, which must not be among their arguments.
    pub(super) environment: Vec<(&'static str, OsString)>,
    program: PathBuf,
    may_give_up: bool,
    restarts: IntCounterVec,
    /// The number of children that are not running.
    down: Arc<AtomicUsize>,
    /// What a child reads when it is next started.
    pin: watch::Sender<Rc<Pin>>,
    broker: Group,
    nodes: BTreeMap<String, Group>,
}

/// Children that are stopped together.
#[derive(Default)]
struct Group {
    tasks: JoinSet<anyhow::Result<()>>,
    stop: watch::Sender<bool>,
    /// If they read another than the rest.
    pin: Option<watch::Sender<Rc<Pin>>>,
}

struct Supervised {
    child: Child,
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(&'static str, OsString)>,
    may_give_up: bool,
    restarts: IntCounter,
    down: Arc<AtomicUsize>,
    pin: watch::Receiver<Rc<Pin>>,
}

/// Counts a child as not running for as long as it lasts.
struct Down(Arc<AtomicUsize>);

impl Down {
    fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count.clone())
    }
}

impl Drop for Down {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Supervisor {
    pub(super) fn new(pipeline: &str, pin: Pin, may_give_up: bool, registry: &Registry) -> anyhow::Result<Self> {
        let help = "Restarts of a shard or, with no node label, of the broker.";
        let restarts = IntCounterVec::new(
            Opts::new("stylus_restarts_total", help).const_label("pipeline", pipeline),
            &["node", "shard"],
        )?;
        registry.register(Box::new(restarts.clone()))?;
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let (pin, (down, broker, nodes)) = (watch::Sender::new(Rc::new(pin)), Default::default());
        Ok(Self { environment: Vec::new(), program, may_give_up, restarts, down, pin, broker, nodes })
    }

    pub(super) fn start(&mut self, child: Child, arguments: Vec<OsString>) -> anyhow::Result<()> {
        let (group, labels) = match &child {
            Child::Broker(_) => (&mut self.broker, [String::new(), String::new()]),
            Child::Shard { node, shard } => {
                (self.nodes.entry(node.clone()).or_default(), [node.clone(), shard.to_string()])
            }
        };
        let supervised = Supervised {
            child,
            program: self.program.clone(),
            arguments,
            environment: self.environment.clone(),
            may_give_up: self.may_give_up,
            restarts: self.restarts.get_metric_with_label_values(&labels)?,
            down: self.down.clone(),
            pin: group.pin.as_ref().unwrap_or(&self.pin).subscribe(),
        };
        // A child is killed when the thread that started it ends. `block_in_place` can retire a runtime
        // thread, so children are started from the one that lasts as long as the command.
        group.tasks.spawn_local(supervised.keep_running(Down::new(&self.down), group.stop.subscribe()));
        Ok(())
    }

    pub(super) fn all_running(&self) -> impl Fn() -> bool + use<> {
        let down = self.down.clone();
        move || down.load(Ordering::Relaxed) == 0
    }

    /// Resolves if a child cannot be kept running.
    pub(super) async fn gave_up(&mut self) -> anyhow::Error {
        let groups = self.nodes.values_mut().chain([&mut self.broker]);
        let mut endings: FuturesUnordered<_> = groups.map(|group| group.tasks.join_next()).collect();
        while let Some(ending) = endings.next().await {
            if let Some(Ok(Err(error))) = ending {
                return error;
            }
        }
        std::future::pending().await
    }

    /// Children read `pin` from their next start on.
    pub(super) fn replace(&mut self, pin: Pin) {
        let (pin, others) = (Rc::new(pin), self.nodes.values().filter_map(|group| group.pin.as_ref()));
        for sender in others.chain([&self.pin]) {
            sender.send_replace(pin.clone());
        }
    }

    /// The same for one node, which is stopped.
    pub(super) fn pin_node(&mut self, node: &str, pin: Pin) {
        self.nodes.entry(node.into()).or_default().pin = Some(watch::Sender::new(Rc::new(pin)));
    }

    /// Their series go away.
    pub(super) fn forget_shards(&self, node: &str, shards: Range<u32>) {
        for shard in shards {
            let _ = self.restarts.remove_label_values(&[node, &shard.to_string()]);
        }
    }

    /// Each checkpoints and uploads before it ends, for which the broker is kept running.
    pub(super) async fn stop_nodes(&mut self, names: &[String]) {
        let named = self.nodes.iter_mut().filter(|(name, _)| names.contains(name));
        futures::future::join_all(named.map(|(_, group)| group.stop())).await;
        self.nodes.retain(|name, _| !names.contains(name));
    }

    pub(super) async fn stop_shards(&mut self) {
        self.stop_nodes(&self.nodes.keys().cloned().collect::<Vec<_>>()).await;
    }

    pub(super) async fn stop_broker(&mut self) {
        self.broker.stop().await;
    }
}

impl Group {
    async fn stop(&mut self) {
        self.stop.send_replace(true);
        while self.tasks.join_next().await.is_some() {}
    }
}

impl Supervised {
    async fn keep_running(self, mut down: Down, mut stop: watch::Receiver<bool>) -> anyhow::Result<()> {
        let name = match &self.child {
            Child::Broker(_) => "the broker".into(),
            Child::Shard { node, shard } => format!("{node}/{shard}"),
        };
        let (mut pause, mut failures) = (FIRST_PAUSE, 0);
        loop {
            let pin = self.pin.borrow().clone();
            let mut process = self.spawn(&pin).with_context(|| format!("cannot start {name}"))?;
            let started = Instant::now();
            drop(down);
            let status = tokio::select! {
                status = process.wait() => status?,
                () = stop.wait_for(|stop| *stop).map(drop) => return terminate(process).await,
            };
            down = Down::new(&self.down);
            if started.elapsed() >= HEALTHY_AFTER {
                (pause, failures) = (FIRST_PAUSE, 0);
            }
            let has_failed = has_failed(status);
            failures = if has_failed { failures + 1 } else { 0 };
            if status.code() == Some(REFUSED.into()) && self.may_give_up {
                return Err(usage(format!("{name} refused to run, as it says above")));
            }
            // Without its broker nothing of the pipeline works, so that is not worth waiting for either.
            if failures >= MOST_FAILURES && (self.may_give_up || matches!(self.child, Child::Broker(_))) {
                return Err(anyhow!("{name} failed {failures} times in a row, as it says above"));
            }
            pause = pause.min(if has_failed { LONGEST_PAUSE_AFTER_FAILURE } else { LONGEST_PAUSE_AFTER_KILL });
            tracing::warn!("{name} ended ({status}); restarting it in {}", humantime::format_duration(pause));
            if tokio::time::timeout(pause, stop.wait_for(|stop| *stop)).await.is_ok() {
                return Ok(());
            }
            pause *= 2;
            self.restarts.inc();
        }
    }

    fn spawn(&self, pin: &Pin) -> std::io::Result<tokio::process::Child> {
        let input = match &self.child {
            Child::Broker(listener) => OwnedFd::from(listener.try_clone()?).into(),
            Child::Shard { .. } => Stdio::null(),
        };
        tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .envs(self.environment.iter().cloned())
            .env(SUPERVISOR_VARIABLE, std::process::id().to_string())
            .env(pin::VARIABLE, pin.path())
            .env_remove("STYLUS_HTTP")
            .stdin(input)
            .stdout(Stdio::null())
            // Ctrl-C then reaches only the supervisor, which stops the shards before their broker.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
    }
}

/// Whether the child ended through a fault of its own, and not because it was stopped or killed.
fn has_failed(status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;
    let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw);
    !status.success() && status.signal().is_none_or(|signal| !from_outside.contains(&signal))
}

async fn terminate(mut process: tokio::process::Child) -> anyhow::Result<()> {
    if let Some(pid) = process.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, Signal::TERM)?;
        // A stopped process hears no SIGTERM until it goes on.
        kill_process(pid, Signal::CONT)?;
    }
    if tokio::time::timeout(GRACE + Duration::from_secs(2), process.wait()).await.is_err() {
        process.kill().await?;
    }
    Ok(())
}
