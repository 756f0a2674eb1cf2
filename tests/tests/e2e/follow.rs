//! Followed files give each line once, through rotation, truncation and crashes.

use std::fs::{self, File, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use stylus_tests::{Process, Signal, wait};

use crate::formats::gzip;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{self, assert_mentions, assert_same};
use crate::support::services::Services;

const LOG: &str = "logs/app.log";

pub fn pipeline(follow: &str) -> String {
    format!("name = \"logs\"\n[streams.app]\nformat = \"lines\"\nfollow = {follow}\n")
}

fn project(follow: &str) -> Project {
    let project = Project::new(&pipeline(follow));
    fs::create_dir(project.path("logs")).unwrap();
    project
}

pub fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

pub fn records(numbers: Range<usize>) -> Vec<Value> {
    numbers.map(|number| json!({ "line": format!("line {number}") })).collect()
}

fn open(project: &Project, name: &str) -> File {
    OpenOptions::new().append(true).create(true).open(project.path(name)).unwrap()
}

pub fn append(project: &Project, name: &str, text: &str) {
    open(project, name).write_all(text.as_bytes()).unwrap();
}

fn rename(project: &Project, from: &str, to: &str) {
    fs::rename(project.path(from), project.path(to)).unwrap();
}

fn compress(project: &Project, from: &str, to: &str) {
    project.write(to, gzip(&project.read(from)));
    fs::remove_file(project.path(from)).unwrap();
}

fn copy_and_truncate(project: &Project, to: &str) {
    fs::copy(project.path(LOG), project.path(to)).unwrap();
    open(project, LOG).set_len(0).unwrap();
}

/// Drains, and asserts that the stream has the first `count` lines, in order.
#[track_caller]
fn drain(project: &Project, count: usize) -> String {
    let log = project.run("run --drain").log;
    assert_eq!(project.consume("app"), records(0..count), "{log}");
    log
}

#[track_caller]
fn assert_in_order(project: &Project, count: usize) {
    let (found, expected) = (project.consume("app"), records(0..count));
    assert_same(&found, &expected);
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
}

fn follower(project: &Project, services: &Services<'_>, flags: &str) -> Process {
    let follower = project.spawn(&format!("follow --broker {} {flags}", services.address));
    follower.logged_after("following ").unwrap();
    follower
}

#[test]
fn rotations_between_runs_are_read_in_order_and_older_ones_are_not() {
    let project = project("\"logs/app.log\"");
    assert_mentions(&drain(&project, 0), &["no file matches logs/app.log"]);
    project.write("logs/app.log.9", "from before\n");
    open(&project, "logs/app.log.9").set_modified(std::time::UNIX_EPOCH).unwrap();
    project.write("logs/app-2.log", "another log\n");
    append(&project, LOG, &(lines(0..3) + "line"));
    assert_mentions(&drain(&project, 3), &["app.log:4", "half written"]);

    // Twice, so that one file is compressed before its rest is read, and another is never seen under its first name.
    append(&project, LOG, " 3\nline 4");
    compress(&project, LOG, "logs/app.log.2.gz");
    append(&project, "logs/app.log.1", &lines(5..7));
    append(&project, LOG, &lines(7..9));
    drain(&project, 9);
    drain(&project, 9);

    append(&project, LOG, &lines(9..11));
    rename(&project, "logs/app.log.2.gz", "logs/app.log.3.gz");
    compress(&project, "logs/app.log.1", "logs/app.log.2.gz");
    copy_and_truncate(&project, "logs/app.log.1");
    append(&project, LOG, &lines(11..30));
    drain(&project, 30);

    append(&project, LOG, &lines(30..31));
    rename(&project, LOG, "logs/saved");
    append(&project, LOG, &lines(31..32));
    drain(&project, 32);

    project.write(LOG, lines(32..40));
    assert_mentions(&drain(&project, 40), &["logs/app.log is gone", "line 1"]);

    append(&project, LOG, "no longer followed\n");
    project.edit("logs/app.log", "logs/other.log");
    drain(&project, 40);
}

#[test]
fn a_copy_is_not_read_while_its_original_lasts_nor_if_it_is_behind() {
    let project = project("\"logs/*\"");
    append(&project, LOG, &lines(0..5));
    drain(&project, 5);
    fs::copy(project.path(LOG), project.path("logs/app.log.1")).unwrap();
    append(&project, LOG, &lines(5..8));
    drain(&project, 8);
    project.write(LOG, lines(8..10));
    drain(&project, 10);
    drain(&project, 10);

    // Neither of these has been seen before.
    project.write("logs/new.log", lines(10..12));
    project.write("logs/new.log.1.gz", gzip(&lines(10..12)));
    drain(&project, 12);
    drain(&project, 12);
}

#[test]
fn a_run_follows_new_files_and_a_writer_that_keeps_its_old_one() {
    let project = project("[\"logs/**/*.log\"]");
    let run = project.spawn("run --listen 127.0.0.1:0");
    run.logged_after("following ").unwrap();
    let mut writer = open(&project, LOG);
    writer.write_all(b"line 0\nline").unwrap();
    project.await_rows("app", &records(0..1));

    rename(&project, LOG, "moved away");
    append(&project, LOG, &lines(2..4));
    project.await_rows("app", &[records(0..1), records(2..4)].concat());
    writer.write_all(b" 1\n").unwrap();
    fs::create_dir(project.path("logs/deeper")).unwrap();
    project.write("logs/deeper/new.tmp", lines(4..6));
    rename(&project, "logs/deeper/new.tmp", "logs/deeper/new.log");
    project.await_rows("app", &records(0..6));

    // A writer that does not append leaves a hole after a truncation.
    let mut writer = OpenOptions::new().write(true).open(project.path(LOG)).unwrap();
    writer.seek(SeekFrom::End(0)).unwrap();
    writer.set_len(0).unwrap();
    writer.write_all(lines(6..9).as_bytes()).unwrap();
    project.await_rows("app", &records(0..9));
    stop(run);
}

#[test]
fn no_line_is_lost_or_repeated_through_kills_and_rotations() {
    let project = project("\"logs/app.log\"");
    let (services, mut random) = (Services::new(&project), fastrand::Rng::with_seed(8));
    let mut broker = services.broker();
    let mut service = follower(&project, &services, "");
    let (mut written, mut last) = (0, None);
    for round in 0..60 {
        let (next, rotated) = (written + random.usize(1..600), format!("logs/app.log-2024{round:04}"));
        let text = lines(written..next);
        let (start, rest) = text.split_at(random.usize(..text.len()));
        for part in [start, rest] {
            append(&project, LOG, part);
            std::thread::sleep(Duration::from_millis(random.u64(..70)));
        }
        written = next;
        let rotation = random.u8(..4);
        match rotation {
            0 => rename(&project, LOG, &rotated),
            1 => copy_and_truncate(&project, &rotated),
            _ => {}
        }
        if rotation < 2
            && let Some(older) = last.replace(rotated)
        {
            compress(&project, &older, &format!("{older}.gz"));
        }
        if round % 5 == 4 {
            service.stop(Signal::KILL).unwrap();
            service = follower(&project, &services, "");
        } else if round % 20 == 7 {
            broker.stop(Signal::KILL).unwrap();
            broker = services.broker();
        }
    }
    append(&project, LOG, &lines(written..written + 1));
    project.await_rows("app", &records(0..written + 1));
    stop(service);
    stop(broker);
    project.run("run --drain");
    assert_in_order(&project, written + 1);
}

#[test]
fn lines_stay_in_order_when_looks_fall_within_rotations() {
    let project = project("\"logs/app.log\"");
    let (services, mut random) = (Services::new(&project), fastrand::Rng::with_seed(9));
    let _broker = services.broker();
    let _follower = follower(&project, &services, "");
    let (rounds, rotation) = (120, |age: usize| format!("logs/app.log.{age}"));
    for round in 0..rounds {
        for age in (1..round).rev() {
            rename(&project, &rotation(age), &rotation(age + 1));
        }
        match round {
            0 => {}
            _ if random.bool() => rename(&project, LOG, &rotation(1)),
            _ => copy_and_truncate(&project, &rotation(1)),
        }
        for number in 3 * round..3 * round + 3 {
            append(&project, LOG, &lines(number..number + 1));
            std::thread::sleep(Duration::from_millis(random.u64(..20)));
        }
    }
    project.await_rows("app", &records(0..3 * rounds));
    assert_in_order(&project, 3 * rounds);
}

#[test]
fn a_file_that_was_compressed_late_keeps_its_turn() {
    let (project, long_ago) = (project("[\"logs/app.log\", \"logs/*.gz\", \"logs/*01\"]"), std::time::UNIX_EPOCH);
    project.write("logs/app.log-20240229.gz", gzip(&lines(0..2)));
    project.write("logs/app.log-20240301", lines(2..4));
    open(&project, "logs/app.log-20240301").set_modified(long_ago).unwrap();
    append(&project, LOG, &lines(4..5));
    drain(&project, 5);

    append(&project, LOG, &lines(5..6));
    compress(&project, LOG, "logs/app-2024-03-02.log.gz");
    append(&project, LOG, &lines(6..7));
    open(&project, LOG).set_modified(long_ago).unwrap();
    drain(&project, 7);
}

#[test]
fn more_files_than_can_be_open_are_followed_and_those_past_the_limit_wait_for_room() {
    let (project, name) = (project("\"logs/*.log\""), |number: usize| format!("logs/{number:04}.log"));
    let write = |files: Range<usize>, first: usize| {
        files.zip(first..).for_each(|(file, number)| append(&project, &name(file), &lines(number..number + 1)));
    };
    write(0..200, 0);
    let services = Services::new(&project);
    let _broker = services.broker();
    let service = follower(&project, &services, "");
    project.await_rows("app", &records(0..200));
    write(0..200, 200);
    project.await_rows("app", &records(0..400));
    let open = fs::read_dir(format!("/proc/{}/fd", service.pid().0)).unwrap().flatten();
    let is_log = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "log");
    assert!((100..=130).contains(&open.filter_map(|it| fs::read_link(it.path()).ok()).filter(is_log).count()));
    stop(service);

    write(200..1_003, 400);
    assert_mentions(&project.exits(1, "run --drain").log, &["more than 1000 files"]);
    assert_eq!(project.consume("app").len(), 1_200);
    (0..3).for_each(|file| fs::remove_file(project.path(&name(file))).unwrap());
    project.run("run --drain");
    assert_same(&project.consume("app"), &records(0..1_203));
}

#[test]
fn a_second_follower_fences_the_first_unless_it_has_a_name_of_its_own() {
    let project = project("\"logs/app.log\"");
    let services = Services::new(&project);
    let _broker = services.broker();
    let first = follower(&project, &services, "app");
    append(&project, LOG, &lines(0..2));
    project.await_rows("app", &records(0..2));
    let mut second = follower(&project, &services, "");
    append(&project, LOG, &lines(2..4));
    assert_mentions(&assert_exit(2, first.finish().unwrap()).log, &["another follower has taken over `app`"]);
    project.await_rows("app", &records(0..4));

    let _named = follower(&project, &services, "--name web-2");
    append(&project, LOG, &lines(4..5));
    project.await_rows("app", &[records(0..5), records(0..5)].concat());
    assert!(second.is_running());
}

#[test]
fn a_file_that_is_refused_stops_no_other_and_is_read_once_the_setting_is_mended() {
    let stream =
        "name = \"shop\"\n[streams.sales]\nfollow = \"*.csv\"\ncolumns = { id = \"int\", price = \"float\" }\n";
    let project = Project::new(stream);
    project.write("a.csv", "id;price\n1;2\n2;1.234\n");
    project.write("b.csv", "id;price\n3;4\n");
    project.write("c.csv", "id;pri");
    assert_mentions(&project.exits(1, "run --drain").log, &["a.csv:3", "decimal"]);
    project.edit("columns", "decimal = \",\"\ncolumns");
    append(&project, "c.csv", "ce\n4;5\n");
    let run = project.run("run --drain --output sales=-");
    let sale = |(id, price)| json!({ "id": id, "price": price });
    assert_same(&rows::parse(&run.stdout), &[(1, 2), (2, 1234), (3, 4), (4, 5)].map(sale));

    project.edit("*.csv", "[a.csv");
    assert_mentions(&project.exits(2, "check").log, &["pipeline.toml:3", "not a glob"]);
    project.edit("follow = \"[a.csv\"", "");
    assert_mentions(&project.exits(2, "follow").log, &["no stream", "follow = "]);
}

#[test]
fn a_rotated_files_last_line_is_taken_once_it_has_settled() {
    let project = project("\"logs/app.log\"");
    append(&project, LOG, "line 0\nline 1");
    let run = project.spawn("run --listen 127.0.0.1:0");
    run.logged_after("following ").unwrap();
    project.await_rows("app", &records(0..1));
    open(&project, LOG).set_modified(std::time::UNIX_EPOCH).unwrap();
    rename(&project, LOG, "logs/app.log.1");
    wait::until("the last line", || project.consume("app").len() > 1).unwrap();
    stop(run);
    drain(&project, 2);
}

#[test]
fn an_output_may_not_replace_a_followed_file() {
    let project = project("[\"logs/app.log\"]");
    append(&project, LOG, &lines(0..3));
    assert_mentions(&project.exits(2, "run --output app=logs/app.log --drain").log, &["would overwrite"]);
    assert_eq!(project.read(LOG), lines(0..3));
}
