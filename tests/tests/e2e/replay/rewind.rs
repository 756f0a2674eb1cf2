//! `reset --to`.

use std::collections::BTreeMap;
use std::sync::Arc;

use stylus::journal::{self, Entry, Jump};
use stylus::versioned::Format;
use stylus_client::Client;
use stylus_client::network::Tcp;
use stylus_client::protocol::{Commit, Guard, PartitionId};
use stylus_tests::wait;

use super::{COUNTS, assert_replays, drain_each, now, running, shell};
use crate::support::events::{Event, disordered};
use crate::support::model::Model;
use crate::support::pipeline::{node, source, totals, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same};
use crate::support::services::Services;

/// Asserts that the last result for each name counts each of `events` once.
#[track_caller]
fn assert_counts(project: &Project, events: &[Event]) {
    let (mut expected, rows) = (BTreeMap::new(), project.consume("counts"));
    events.iter().for_each(|event| *expected.entry(event.name.as_str()).or_default() += 1);
    let last = rows.iter().map(|row| (row["name"].as_str().unwrap(), row["hits"].as_u64().unwrap()));
    // Collecting keeps the last.
    assert_eq!(last.collect::<BTreeMap<_, _>>(), expected);
}

#[test]
fn it_says_what_will_happen_and_then_gives_the_later_results_again() {
    let (project, events) =
        (Project::new(&(windowed(2, 2) + &node("copy", 1, "SELECT * FROM totals"))), disordered(20, 3_000));
    let [to, ..] = drain_each(&project, [&events[..1_000], &events[1_000..2_000], &events[2_000..]]);
    let (all, later) = (project.consume("totals"), project.consume(&format!("totals --from {to}")));

    let log = project.exits(2, &format!("reset totals --to {to}")).log;
    assert_mentions(&log, &[&format!("keeps the {} results", later.len()), "`copy` passes them on again", "--yes"]);
    assert_mentions(&project.exits(2, "reset totals --to end --yes").log, &["nothing to rewind"]);
    project.run("run --drain");
    assert_same(&project.consume("totals"), &all);

    project.run(&format!("reset totals --to {to} --yes"));
    project.run("run --drain");
    let twice = [all.clone(), later].concat();
    ["totals", "copy"].into_iter().for_each(|stream| assert_same(&project.consume(stream), &twice));
    assert_replays(&project, "totals");

    project.run("reset totals --to start --yes");
    project.run("run --drain");
    assert_same(&project.consume("totals"), &[twice, all].concat());
}

#[test]
fn a_fixed_query_computes_the_past_again() {
    let (project, events) = (Project::new(&(source(1) + &totals("events", 2))), disordered(21, 1_000));
    project.edit("sum(n)", "max(n)");
    let [to, _] = drain_each(&project, [&events, &[]]);
    project.edit("max(n)", "sum(n)");
    assert_mentions(
        &project.exits(2, &format!("reset totals --to {to} --yes")).log,
        &["cannot rewind", "kept other state"],
    );
    let from = now();
    project.run("reset totals --to start --yes");
    project.run("run --drain");
    assert_same(&project.consume(&format!("totals --from {from}")), &Model::of(1, &events).totals());
}

#[test]
fn a_running_node_with_no_input_goes_back_by_itself() {
    let (project, events) = (Project::new(&(source(1) + &node("counts", 1, COUNTS))), disordered(22, 400));
    let run = running(&project);
    project.produce(&events[..200]);
    project.await_caught_up("counts");
    let to = project.consume("counts").len();
    project.produce(&events[200..]);
    project.await_caught_up("counts");
    let all = project.consume("counts");
    project.run(&format!("reset counts --to {to} --yes"));
    project.await_rows("counts", &[&all, &all[to..]].concat());
    stop(run);
}

#[tokio::test]
async fn rows_between_shards_count_once_wherever_it_is_killed() {
    let (project, events) = (Project::new(&(source(2) + &node("counts", 2, COUNTS))), disordered(23, 2_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let drain = |code| project.exits(code, &format!("run --drain --broker {}", services.address));
    // At that time shard 0 has sent rows that shard 1 has not read.
    project.produce(&events[..1_000]);
    let first = services.node("counts");
    wait::until("a step", || !project.consume("counts").is_empty()).unwrap();
    stop(first);
    let rewind = format!("reset counts --to {} --yes", now());
    project.produce(&events[1_000..]);
    drain(0);

    // As a kill leaves it once the first shard has its announcement.
    let (log, journal) = (Client::new(Arc::new(Tcp), &services.address, None), PartitionId::new("counts.journal", 0));
    let (claim, last) =
        (log.claim(journal.clone()).await.unwrap(), Entry::last(&log, &journal).await.unwrap().unwrap());
    let entry = Entry { number: last.number.next(), is_aside: true, jump: Some(Jump::Announced), ..last };
    let appends = vec![journal::append(&journal, &Format { name: "entry", version: 1 }.encode(&entry).unwrap())];
    let guard = Guard::Journal { journal, epoch: claim.epoch, at: claim.extent.end, positions: Vec::new() };
    log.commit(Commit { guard, appends }).await.unwrap();
    assert_mentions(&drain(2).log, &["stylus reset counts --to", "Run it again"]);

    // As a kill leaves it after the entries, and before any checkpoint.
    shell(&project, "mkdir kept; cp -a .stylus/nodes .stylus/store kept");
    project.run(&rewind);
    shell(&project, "rm -r .stylus/nodes .stylus/store; mv kept/* .stylus");
    let written = project.consume("counts").len();
    drain(0);
    assert!(project.consume("counts").len() > written);
    assert_counts(&project, &events);
    assert_replays(&project, "counts");
}
