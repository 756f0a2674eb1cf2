//! Shards that run as services, which nothing here restarts.

use std::sync::Arc;

use stylus::Offset;
use stylus::rescale::{self, Phase};
use stylus_client::Client;
use stylus_client::network::Tcp;
use stylus_tests::{Signal, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::{chain, windowed};
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_mentions;
use crate::support::services::{Services, ready};

#[test]
fn services_are_fenced_and_their_open_windows_move_through_the_store() {
    let (project, events) = (Project::new(&windowed(2, 2)), events::disordered(81, 2_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let old = [0, 1].map(|shard| ready(services.shard("totals", shard)));
    project.produce(&events[..1_000]);
    project.await_caught_up("totals");

    project.edit("shards = 2", "shards = 3");
    assert_mentions(&project.exits(2, "reset totals").log, &["from 2 to 3", "stylus rescale totals"]);
    // As on another machine.
    project.run(&format!("rescale totals --data elsewhere --store .stylus/store --broker {}", services.address));
    // They have no input, and learn of it all the same.
    old.into_iter().for_each(|shard| drop(assert_exit(1, shard.finish().unwrap())));
    project.produce(&events[1_000..]);
    let _new = [0, 1, 2].map(|shard| services.shard("totals", shard));
    project.close_and_assert_totals(2, &Model::of(2, &events));
}

#[test]
fn a_rescale_that_would_be_refused_leaves_the_shards_running() {
    let (project, events) = (Project::new(&windowed(1, 1)), events::disordered(82, 1_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let running = services.node("totals");
    project.produce(&events[..500]);
    project.await_caught_up("totals");

    project.write("pipeline.toml", windowed(1, 2).replace("sum(n)", "max(n)"));
    assert_mentions(&project.exits(2, "rescale").log, &["has changed"]);
    project.produce(&events[500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    stop(running);
}

#[tokio::test]
async fn only_that_node_pauses_through_a_crash_in_each_phase_and_an_old_shard_that_wakes_is_fenced() {
    let (project, events) = (Project::new(&chain(2, [1, 2, 1])), events::disordered(84, 6_000));
    let model = |count: usize| Model::new(2).feed_where(&events[..count], |event| event.n >= 0);
    let services = Services::new(&project);
    let _broker = services.broker();
    let mut others = ["kept", "rollup"].map(|node| services.node(node));
    let [first, frozen] = [0, 1].map(|shard| ready(services.shard("totals", shard)));
    project.produce(&events[..2_000]);
    project.await_rows("totals", &model(2_000).closed_totals());
    frozen.pid().signal(Signal::STOP).unwrap();
    drop(first);

    project.write("pipeline.toml", chain(2, [1, 3, 1]));
    let _waiting = [1, 2].map(|shard| services.shard("totals", shard));
    let client = Client::new(Arc::new(Tcp), &services.address, None);
    for (phase, sent) in [(Phase::Closing, 2_000), (Phase::Moving, 3_000)] {
        // A file in place of the new shard's folder keeps the rescale from ending, however late the kill comes.
        project.write(".stylus/nodes/totals/2", "");
        let mover = services.shard("totals", 0);
        let deadline = tokio::time::Instant::now() + wait::PATIENCE;
        while rescale::notices(&client, "totals", Offset(0))
            .await
            .unwrap()
            .last()
            .is_none_or(|it| it.phase != phase && it.phase != Phase::Moving)
        {
            assert!(tokio::time::Instant::now() < deadline, "{}", mover.log());
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        drop(mover);
        project.produce(&events[sent..][..1_000]);
        project.await_caught_up("kept");
    }
    assert_mentions(&project.exits(2, "state totals").log, &["in the midst of a rescale"]);
    std::fs::remove_file(project.path(".stylus/nodes/totals/2")).unwrap();
    let _first = services.node("totals");
    frozen.pid().signal(Signal::CONT).unwrap();
    project.produce(&events[4_000..]);
    assert_exit(1, frozen.finish().unwrap());
    project.close_and_assert_totals(2, &model(6_000));
    project.await_rows("rollup", &model(6_000).rollup());
    assert!(others.iter_mut().all(|shard| shard.is_running()));
}
