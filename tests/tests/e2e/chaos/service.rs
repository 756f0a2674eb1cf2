//! The broker or one shard: the copies of it that are running, and why each may end.

use std::time::{Duration, Instant};

use stylus_tests::{Finished, Pid, Process, Signal, http};

use crate::support::project::{assert_exit, stop};

/// What a copy says when it finds that another has taken over.
const FENCED: &str = "was claimed by epoch";
/// What a shard says when it has met the store's outage.
const STORE_FAULTS: [&str; 2] = ["was not uploaded", "starting without the store"];

pub struct Service {
    /// None for the broker.
    pub shard: Option<(&'static str, usize)>,
    /// Oldest first.
    copies: Vec<Running>,
    /// It is started again once it has no copy and this has passed.
    down_until: Instant,
    /// Like `store_faults`, over the copies that have ended.
    pub fenced: usize,
    store_faults: usize,
}

struct Running {
    process: Process,
    frozen_until: Option<Instant>,
    /// Another copy has run beside it, or it has lost its folder or some remote state. Nothing else may end it.
    may_fail: bool,
}

impl Service {
    pub fn new(shard: Option<(&'static str, usize)>) -> Self {
        Self { shard, copies: Vec::new(), down_until: Instant::now(), fenced: 0, store_faults: 0 }
    }

    pub fn copies(&self) -> usize {
        self.copies.len()
    }

    pub fn add(&mut self, process: Process) {
        self.expect_failure();
        self.copies.push(Running { process, frozen_until: None, may_fail: !self.copies.is_empty() });
    }

    pub fn expect_failure(&mut self) {
        self.copies.iter_mut().for_each(|copy| copy.may_fail = true);
    }

    pub fn expect_no_failure(&mut self) {
        self.copies.iter_mut().for_each(|copy| copy.may_fail = false);
    }

    /// Thaws what is due and collects what has ended. True if it should be started.
    pub fn tend(&mut self) -> bool {
        let now = Instant::now();
        for mut copy in std::mem::take(&mut self.copies) {
            if copy.process.is_running() {
                if copy.frozen_until.take_if(|until| *until <= now).is_some() {
                    copy.process.pid().signal(Signal::CONT).unwrap();
                }
                self.copies.push(copy);
            } else {
                self.collect(copy.may_fail, copy.process.finish().unwrap());
            }
        }
        self.copies.is_empty() && self.down_until <= now
    }

    /// SIGKILL for every copy. True if that is what ended one.
    pub fn kill(&mut self, down_for: Duration) -> bool {
        let mut has_hit = false;
        for copy in std::mem::take(&mut self.copies) {
            let ended = copy.process.stop(Signal::KILL).unwrap();
            has_hit |= ended.code.is_none();
            self.collect(copy.may_fail, ended);
        }
        self.down_until = Instant::now() + down_for;
        has_hit
    }

    /// SIGSTOP for the newest copy. True if it was running.
    pub fn freeze(&mut self, length: Duration) -> bool {
        let Some(copy) = self.copies.last_mut().filter(|copy| copy.frozen_until.is_none()) else { return false };
        copy.process.pid().signal(Signal::STOP).unwrap();
        copy.frozen_until = Some(Instant::now() + length);
        copy.process.pid().is_alive()
    }

    /// Has every frozen copy wake after `delay`.
    pub fn thaw_in(&mut self, delay: Duration) {
        let frozen = self.copies.iter_mut().filter_map(|copy| copy.frozen_until.as_mut());
        frozen.for_each(|until| *until = Instant::now() + delay);
    }

    /// The HTTP addresses of the copies that can answer.
    fn addresses(&self) -> impl Iterator<Item = String> {
        let awake = self.copies.iter().filter(|copy| copy.frozen_until.is_none());
        awake.filter(|copy| copy.process.log().contains("serving HTTP")).filter_map(|it| it.process.http_address().ok())
    }

    /// Whether a copy has recovered and is not frozen.
    pub fn is_ready(&self) -> bool {
        self.addresses().any(|address| http::get(&address, "/readyz").is_ok_and(|(status, _)| status == 200))
    }

    /// Whether it has one copy, which has begun and finished a checkpoint since `first` was filled in. Such a copy
    /// holds the newest epoch and has its folder.
    pub fn has_saved_since(&self, first: &mut Option<(Pid, f64)>) -> bool {
        let ([copy], Some(address)) = (&self.copies[..], self.addresses().next()) else { return false };
        let saved = http::metric(&address, "stylus_checkpoints_total", &[]).ok().and_then(|mut all| all.pop());
        first.take_if(|(pid, _)| *pid != copy.process.pid());
        saved.is_some_and(|saved| saved >= first.get_or_insert((copy.process.pid(), saved)).1 + 2.0)
    }

    /// How often a copy has met the store's outage.
    pub fn store_faults(&self) -> usize {
        self.store_faults + self.copies.iter().map(|copy| store_faults(&copy.process.log())).sum::<usize>()
    }

    /// Asserts a clean stop.
    pub fn stop(self) {
        self.copies.into_iter().for_each(|copy| assert_sound(&stop(copy.process).log));
    }

    pub fn assert_sound(&self) {
        self.copies.iter().for_each(|copy| assert_sound(&copy.process.log()));
    }

    /// Status 2 is never right: it would tell a supervisor to give up, and a person to reset the node.
    fn collect(&mut self, may_fail: bool, ended: Finished) {
        assert_sound(&ended.log);
        self.fenced += usize::from(ended.log.contains(FENCED));
        self.store_faults += store_faults(&ended.log);
        if ended.code.is_some() {
            assert!(may_fail, "{:?} ended by itself:\n{}", self.shard, ended.log);
            assert_exit(1, ended);
        }
    }
}

fn store_faults(log: &str) -> usize {
    STORE_FAULTS.iter().map(|words| log.matches(words).count()).sum()
}

fn assert_sound(log: &str) {
    assert!(!log.contains("panicked") && !log.contains("not deterministic"), "{log}");
}
