//! Checkpoints in a real S3 server.

use stylus_tests::{Signal, wait};

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::assert_mentions;
use crate::support::s3::{S3, STORE};
use crate::support::services::{Services, metric};

const DISK: &str = ".stylus/nodes/totals/0";

fn await_upload(project: &Project) {
    project.await_caught_up("totals");
    let step = project.status("totals")[0]["step"].clone();
    wait::until("an upload", || project.checkpoints("totals", "store").iter().any(|it| it["step"] == step)).unwrap();
}

#[test]
fn a_lost_disk_is_restored_from_s3_with_a_table_that_went_in_parts() {
    let s3 = S3::start();
    let project = s3.project(&windowed(1, 1));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    let mut random = fastrand::Rng::with_seed(70);
    let event = |id| Event::new(id, 0, &(0..1_000).map(|_| random.alphanumeric()).collect::<String>(), 1);
    let events: Vec<_> = (0..12_000).map(event).collect();
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");
    project.produce(&events);
    project.await_caught_up("totals");
    stop(node);
    let files = project.list(project.list(&format!("{DISK}/checkpoints"))[0].join("db").to_str().unwrap());
    assert!(files.iter().any(|file| file.metadata().unwrap().len() > 10 << 20), "no table needs three parts");
    let uploads = project.checkpoints("totals", "store");
    assert!(matches!(&uploads[..], [upload] if upload["state"] == "usable"), "{uploads:?}");
    assert!(!project.path(".stylus/store").exists());

    project.lose(DISK);
    let node = services.node("totals");
    assert_eq!(Some(metric(&node, "stylus_restored_step", &[])), uploads[0]["step"].as_f64());
    project.produce(&events[..100]);
    project.close_and_assert_totals(1, &Model::of(1, &events).feed(&events[..100]));

    let refused = project.run_with(&[("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")], "checkpoints totals");
    assert_mentions(&assert_exit(1, refused).log, &[STORE, "403"]);
}

#[test]
fn results_go_on_while_s3_is_away_and_uploads_resume() {
    let s3 = S3::start();
    let (project, events) = (s3.project(&windowed(1, 1)), events::disordered(71, 4_000));
    let services = Services::new(&project);
    let broker = services.broker();
    let node = services.node("totals");
    project.produce(&events[..1_000]);
    await_upload(&project);

    s3.pid().signal(Signal::STOP).unwrap();
    for chunk in events[1_000..3_000].chunks(250) {
        let saved = metric(&node, "stylus_checkpoints_total", &[]);
        project.produce(chunk);
        wait::until("a checkpoint", || metric(&node, "stylus_checkpoints_total", &[]) > saved).unwrap();
        assert!(project.list(&format!("{DISK}/checkpoints")).len() <= 4);
    }
    project.await_rows("totals", &Model::of(1, &events[..3_000]).closed_totals());
    let upload_age = || metric(&broker, "stylus_upload_age_seconds", &[("node", "totals")]);
    wait::until("the upload to age", || upload_age() > 3.0).unwrap();

    s3.pid().signal(Signal::CONT).unwrap();
    await_upload(&project);
    project.produce(&events[3_000..3_500]);
    await_upload(&project);
    wait::until("clean-up", || project.checkpoints("totals", "store").len() == 2).unwrap();
    drop(node);
    project.lose(DISK);
    let node = services.node("totals");
    assert!(metric(&node, "stylus_restored_step", &[]) > 0.0);

    // A stop is clean without the store.
    s3.pid().signal(Signal::KILL).unwrap();
    project.produce(&events[3_500..]);
    project.close_and_assert_totals(1, &Model::of(1, &events));
    assert_mentions(&stop(node).log, &["was not uploaded", "Connection refused"]);
}
