//! The node that is killed: choosing the moment, and timing its return.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use stylus_tests::{Process, Signal, wait};

use super::feed::Schedule;
use super::figures::Trial;
use super::timeline::{Seen, Timeline};
use super::{Bench, start};
use crate::Result;
use crate::engine::stylus::DATA;

const FOLDER: &str = "nodes/results/0";
const CHECKPOINTS: &str = "nodes/results/0/checkpoints";
const UPLOADS: &str = "store/recovery/results/0/manifests";
/// A node has caught up once its lag is below this.
const CAUGHT_UP_SECONDS: f64 = 0.25;
/// A checkpoint is whole but unpublished for only a few milliseconds.
const GLANCE: Duration = Duration::from_micros(500);
/// The default of `upload_every`. An upload begins this long after the last has ended.
const UPLOAD_EVERY: Duration = Duration::from_secs(30);

pub struct Victim<'a> {
    pub bench: &'a Bench<'a>,
    pub broker: &'a str,
    pub timeline: &'a Timeline,
    pub schedule: Schedule,
    pub process: Process,
}

impl Victim<'_> {
    /// Kills it `share` of the way from one checkpoint to the next.
    pub fn crash(self, share: f64) -> Result<(Self, Trial)> {
        let before = self.await_new(CHECKPOINTS)?;
        let interval = self.await_new(CHECKPOINTS)? - before;
        thread::sleep(interval.mul_f64(share));
        self.restart(format!("{:.0}% into {:.1} s", share * 100.0, interval.as_secs_f64()), false)
    }

    /// Kills it when a checkpoint has been written but not published, so that it has the most to repeat.
    pub fn crash_at_worst(self) -> Result<(Self, Trial)> {
        self.await_new(CHECKPOINTS)?;
        let written = self.path(FOLDER).join(format!("work/{}/next/db", self.last()?.epoch));
        glance("a checkpoint to be written", || written.exists())?;
        let published = newest(&self.path(CHECKPOINTS));
        self.process.pid().signal(Signal::STOP)?;
        let was_in_time = written.exists() && newest(&self.path(CHECKPOINTS)) == published;
        if !was_in_time {
            self.process.pid().signal(Signal::CONT)?;
            return self.crash_at_worst();
        }
        self.restart("the next all but published".into(), false)
    }

    /// Kills it `share` of the way from one upload to the next, and deletes its folder.
    pub fn lose_folder(self, share: f64) -> Result<(Self, Trial)> {
        let wanted = UPLOAD_EVERY.mul_f64(share);
        let age = || Ok::<_, Box<dyn std::error::Error>>(fs::metadata(self.path(UPLOADS))?.modified()?.elapsed()?);
        if age()? > wanted {
            self.await_new(UPLOADS)?;
        }
        thread::sleep(wanted.saturating_sub(age()?));
        let moment = format!("{:.0} s after an upload", age()?.as_secs_f64());
        self.restart(moment, true)
    }

    fn restart(self, moment: String, loses_folder: bool) -> Result<(Self, Trial)> {
        let (epoch, known, folder) = (self.last()?.epoch, self.timeline.steps().len(), self.path(FOLDER));
        let killed = self.process.stop(Signal::KILL)?;
        if killed.code.is_some() || killed.log.contains("error") {
            return Err(format!("the node had failed:\n{}", killed.log).into());
        }
        if loses_folder {
            fs::remove_dir_all(folder)?;
        }
        let started = Instant::now();
        let victim = Self { process: start(self.bench, "results", self.broker)?, ..self };
        let restored = victim.process.logged_after("recovered from the checkpoint of step ");
        let restored = restored.map_err(|error| format!("{error}:\n{}", victim.process.log()))?;
        let restored: usize = restored.trim_end_matches(',').parse()?;

        // The dead process's last commit may land after the kill, so new steps are told by their epoch.
        let first = |what: &str, holds: &dyn Fn(&Seen, &Seen) -> bool| {
            wait::until_some(what, || {
                let steps = victim.timeline.steps();
                let pair = steps[known - 1..].windows(2).find(|it| it[1].epoch > epoch && holds(&it[0], &it[1]))?;
                Some((pair[0], pair[1]))
            })
        };
        let (last_old, _) = first("a new step", &|_, _| true)?;
        let (_, output) = first("new output", &|before, step| step.results > before.results)?;
        let is_level = |step: &Seen| victim.schedule.lag_seconds(step.position, step.time) < CAUGHT_UP_SECONDS;
        let (_, level) = first("the node to catch up", &|_, step| is_level(step))?;
        let repeated_events = last_old.position - victim.timeline.steps()[restored - 1].position;
        let trial = Trial { moment, repeated_events, started, first_output: output.time, caught_up: level.time };
        trial.print();
        Ok((victim, trial))
    }

    fn last(&self) -> Result<Seen> {
        Ok(self.timeline.last().ok_or("the node has taken no step")?)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.bench.folder.join(DATA).join(relative)
    }

    /// Waits for a new checkpoint in `folder`.
    fn await_new(&self, folder: &str) -> Result<Instant> {
        let (path, before) = (self.path(folder), newest(&self.path(folder)));
        wait::until(&format!("a new entry in {folder}"), || newest(&path) > before)?;
        Ok(Instant::now())
    }
}

/// Checkpoints' names sort by step. One with `#` is an upload under way.
fn newest(folder: &Path) -> Option<String> {
    let names = fs::read_dir(folder).ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| !name.contains('#')).max()
}

/// Waits for something that holds only briefly.
fn glance(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > wait::PATIENCE {
            return Err(format!("gave up waiting for {what}").into());
        }
        thread::sleep(GLANCE);
    }
    Ok(())
}
