//! One `stylus produce`, fed at a steady rate from the first fault to the last.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use stylus_tests::Process;

use super::answer::PARTITIONS;
use crate::support::events::{self, DAY, Event};
use crate::support::project::{Project, assert_exit};

const TICK: Duration = Duration::from_millis(20);

pub struct Load {
    producer: Process,
    /// Dropping it ends the load.
    going: mpsc::Sender<()>,
    writer: JoinHandle<Vec<Event>>,
}

impl Load {
    pub fn start(project: &Project, broker: &str, seed: u64, events_per_tick: usize) -> Self {
        let mut producer = project.spawn(&format!("produce events --broker {broker}"));
        let (mut input, (going, ended)) = (producer.take_stdin().unwrap(), mpsc::channel());
        let write = move || {
            let (mut source, mut sent) = (events::endless(seed), Vec::new());
            let mut send = |events: Vec<Event>| {
                input.write_all(events::lines(&events).as_bytes()).expect("the producer has ended");
                sent.extend(events);
            };
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                send(source.by_ref().take(events_per_tick).collect());
            }
            let closing = |event: Event| Event { seconds: event.seconds + DAY, n: 1, ..event };
            send(source.take(PARTITIONS).map(closing).collect());
            sent
        };
        Self { producer, going, writer: thread::spawn(write) }
    }

    /// All that was sent. The last event of each partition closes every window but its own.
    pub fn finish(self) -> Vec<Event> {
        drop(self.going);
        let sent = self.writer.join().unwrap();
        assert_exit(0, self.producer.finish().unwrap());
        sent
    }
}
