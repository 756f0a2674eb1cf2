//! `run` restarts each child alone, and none outlives it.

use stylus_tests::{Pid, Process, Signal, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::services::{Services, ready};

const CHILDREN: [&str; 3] = ["broker", "node totals --shard 0", "node totals --shard 1"];

fn start(project: &Project) -> Process {
    let run = ready(project.spawn("run --listen 127.0.0.1:0 --http 127.0.0.1:0"));
    let has_claimed = |shard| project.path(&format!(".stylus/nodes/totals/{shard}/work")).exists();
    wait::until("the shards to start", || (0..2).all(has_claimed)).unwrap();
    run
}

fn children(run: &Process) -> [Pid; 3] {
    CHILDREN.map(|words| wait::until_some(words, || run.child(words)).unwrap())
}

#[test]
fn only_the_child_that_died_is_restarted() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(60, 3_000));
    let run = start(&project);
    let address = project.read(".stylus/broker.address");
    let mut producer = project.spawn(&format!("produce events --broker {address}"));
    for (victim, load) in events.chunks(1_000).enumerate() {
        let before = children(&run);
        producer.write(events::lines(load).as_bytes()).unwrap();
        before[victim].signal(Signal::KILL).unwrap();
        wait::until("the child to die", || !before[victim].is_alive()).unwrap();

        let after = children(&run);
        let restarted: Vec<_> = (0..CHILDREN.len()).filter(|&child| before[child] != after[child]).collect();
        assert_eq!(restarted, [victim]);
    }
    let settled = children(&run);
    assert_exit(0, producer.finish().unwrap());
    project.close_and_assert_totals(2, &Model::of(2, &events));
    assert_eq!(children(&run), settled);
    stop(run);
}

#[test]
fn no_child_outlives_a_killed_run() {
    let project = Project::new(&windowed(2, 2));
    let run = start(&project);
    let children = children(&run);
    run.stop(Signal::KILL).unwrap();

    let ended = wait::until("the children to end", || children.iter().all(|child| !child.is_alive()));
    children.iter().filter(|child| child.is_alive()).for_each(|child| drop(child.signal(Signal::KILL)));
    ended.unwrap();
}

#[test]
fn a_signal_stops_it_with_every_shard_uploaded() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(61, 2_000));
    // So that it is stopping that makes the last checkpoint.
    project.edit("every = \"100ms\"", "every = \"1h\"");
    for (signal, load) in [Signal::INT, Signal::TERM].into_iter().zip(events.chunks(1_000)) {
        project.lose(".stylus/store");
        project.lose(".stylus/nodes");
        let run = start(&project);
        project.produce(load);
        project.await_caught_up("totals");
        let children = children(&run);
        assert_exit(0, run.stop(signal).unwrap());

        assert!(children.iter().all(|child| !child.is_alive()));
        let (shards, uploads) = (project.status("totals"), project.checkpoints("totals", "store"));
        assert_eq!(shards.len(), 2);
        for last in shards {
            assert!(uploads.iter().any(|it| it["shard"] == last["shard"] && it["step"] == last["step"]), "{last}");
        }
    }
    project.run("run --drain");
    project.assert_totals(&Model::of(2, &events));
}

#[test]
fn given_a_broker_it_starts_none() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(62, 1_000));
    let services = Services::new(&project);
    let broker = services.broker();
    let run = project.spawn(&format!("run --broker {}", services.address));
    project.produce(&events);
    project.close_and_assert_totals(2, &Model::of(2, &events));

    assert_eq!(run.pid().children(), [run.child("node totals").unwrap()]);
    stop(run);
    stop(broker);
}

#[test]
fn a_stopped_child_is_woken_to_end_cleanly() {
    let project = Project::new(&windowed(2, 2));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let run = start(&project);
    project.produce(&events::disordered(63, 500));
    project.await_caught_up("totals");
    children(&run)[1].signal(Signal::STOP).unwrap();
    assert_exit(0, run.stop(Signal::INT).unwrap());
    // Left stopped, it would have been killed in the end, with nothing uploaded.
    assert_eq!(project.list(".stylus/store/shop/totals/0/manifests").len(), 1);
}
