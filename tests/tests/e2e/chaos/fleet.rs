//! Every service, kept going as a supervisor would. Each fault heals by itself, so any wait here ends.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use stylus_tests::redis::Redis;
use stylus_tests::wait;

use super::answer::NODES;
use super::counts::{LOCAL, REMOTE};
use super::service::Service;
use crate::support::project::Project;
use crate::support::services::Services;

pub const BROKER: usize = 0;
/// The store is a link to one of these, so that it goes and comes back in one move.
const UPLOADS: &str = "uploads";
const NOT_A_FOLDER: &str = "pipeline.toml";

pub struct Fleet<'a> {
    project: &'a Project,
    launcher: Services<'a>,
    /// The broker, the shards with local state, and then those with remote state.
    pub services: Vec<Service>,
    store_away_until: Option<Instant>,
    redis: Redis,
    redis_down_until: Option<Instant>,
    /// Its file has been cut, so any later start of it may bring back a part of a write.
    is_redis_cut: bool,
}

impl<'a> Fleet<'a> {
    pub fn start(project: &'a Project, redis: Redis) -> Self {
        let nodes = NODES.into_iter().chain(LOCAL).chain(REMOTE);
        let shards = nodes.flat_map(|(node, shards)| (0..shards).map(move |shard| Some((node, shard))));
        let services = [None].into_iter().chain(shards).map(Service::new).collect();
        let launcher = Services::new(project);
        let mut fleet = Self {
            project,
            launcher,
            services,
            store_away_until: None,
            redis,
            redis_down_until: None,
            is_redis_cut: false,
        };
        fs::create_dir(project.path(UPLOADS)).unwrap();
        fleet.point_store_at(UPLOADS);
        fleet.await_ready(BROKER);
        fleet
    }

    pub fn address(&self) -> &str {
        &self.launcher.address
    }

    pub fn fenced(&self) -> usize {
        self.services.iter().map(|service| service.fenced).sum()
    }

    /// Starts one more copy.
    pub fn launch(&mut self, service: usize) {
        let process = match self.services[service].shard {
            Some((node, shard)) => self.launcher.shard(node, shard),
            None => self.launcher.starting_broker(),
        };
        self.services[service].add(process);
    }

    /// Takes the store away until a shard has failed to use it, and for `longer` after that.
    pub fn take_store_away(&mut self, longer: Duration) {
        let faults = |fleet: &Self| fleet.services.iter().map(Service::store_faults).sum::<usize>();
        let before = faults(self);
        self.store_away_until = None;
        self.point_store_at(NOT_A_FOLDER);
        self.tend_until("a shard to miss the store", |fleet| faults(fleet) > before);
        self.store_away_until = Some(Instant::now() + longer);
    }

    /// The first service whose state is remote.
    pub fn first_remote(&self) -> usize {
        self.services.len() - REMOTE.iter().map(|(_, shards)| shards).sum::<usize>()
    }

    /// SIGKILL for Redis, which then loses up to `lost_bytes` from the end of its file. False if it was down.
    pub fn kill_redis(&mut self, down_for: Duration, lost_bytes: u64) -> bool {
        let has_hit = self.redis.kill();
        if lost_bytes > 0 {
            let kept = self.redis.written_bytes().unwrap().saturating_sub(lost_bytes);
            self.redis.lose_after(kept).unwrap();
            self.is_redis_cut = kept > 0;
        }
        if lost_bytes > 0 || self.is_redis_cut {
            let first = self.first_remote();
            self.services[first..].iter_mut().for_each(Service::expect_failure);
        }
        self.redis_down_until = Some(Instant::now() + down_for);
        has_hit
    }

    /// Deletes a key group of a shard from Redis. False if it was not there.
    pub fn evict(&mut self, service: usize, group: u8) -> bool {
        let (node, shard) = self.services[service].shard.unwrap();
        self.tend_until("Redis to be back", |fleet| fleet.redis_down_until.is_none());
        self.services[service].expect_failure();
        self.redis.ask(&format!("DEL stylus:{{shop/{node}/{shard}}}:{group}")).unwrap()
    }

    fn point_store_at(&self, target: &str) {
        let link = self.project.path("link");
        symlink(self.project.path(target), &link).unwrap();
        fs::rename(link, self.project.path(".stylus/store")).unwrap();
    }

    /// Removes a shard's own folder. False if there was none.
    pub fn lose_folder(&self, service: usize) -> bool {
        self.lose(".stylus/nodes", service)
    }

    /// Removes a shard's uploads. False if there were none.
    pub fn lose_uploads(&self, service: usize) -> bool {
        self.lose(&format!("{UPLOADS}/shop"), service)
    }

    fn lose(&self, root: &str, service: usize) -> bool {
        let (node, shard) = self.services[service].shard.unwrap();
        // It is moved first, as a running shard could add files faster than they are removed.
        let was_there = fs::rename(self.project.path(&format!("{root}/{node}/{shard}")), self.project.path("lost"));
        wait::until("a folder to go", || was_there.is_err() || fs::remove_dir_all(self.project.path("lost")).is_ok())
            .unwrap();
        was_there.is_ok()
    }

    fn tend(&mut self) {
        if self.store_away_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.point_store_at(UPLOADS);
        }
        if self.redis_down_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.redis.restart().unwrap();
        }
        for service in 0..self.services.len() {
            if self.services[service].tend() {
                self.launch(service);
            }
        }
    }

    fn tend_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        let look = || {
            self.tend();
            holds(self)
        };
        wait::until(what, look).unwrap();
    }

    pub fn tend_for(&mut self, length: Duration) {
        let end = Instant::now() + length;
        while Instant::now() < end {
            std::thread::sleep(Duration::from_millis(5));
            self.tend();
        }
        self.tend();
    }

    pub fn await_ready(&mut self, service: usize) {
        let what = format!("{:?} to be ready", self.services[service].shard);
        self.tend_until(&what, |fleet| fleet.services[service].is_ready());
    }

    /// Waits until every fault has healed, and every shard has one copy, which takes steps and saves them.
    pub fn settle(&mut self) {
        self.tend_until("the store to be back", |fleet| fleet.store_away_until.is_none());
        self.await_ready(BROKER);
        let mut first = vec![None; self.services.len()];
        self.tend_until("every shard to save checkpoints", |fleet| {
            let shards = fleet.services.iter().zip(&mut first).skip(BROKER + 1);
            shards.map(|(service, first)| service.has_saved_since(first)).filter(|has| !has).count() == 0
        });
        self.services.iter_mut().for_each(Service::expect_no_failure);
    }

    /// Stops the shards cleanly, and returns the broker.
    pub fn stop_shards(mut self) -> Service {
        self.services.drain(BROKER + 1..).for_each(Service::stop);
        let broker = self.services.remove(BROKER);
        broker.assert_sound();
        broker
    }
}
