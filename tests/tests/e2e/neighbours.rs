//! Nodes and whole pipelines that come and go beside each other.

use stylus_tests::wait;

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::{node, windowed};
use crate::support::project::{Project, stop};
use crate::support::rows::assert_same;
use crate::support::services::{Services, metric, ready};

const RUN: &str = "run --listen 127.0.0.1:0 --http 127.0.0.1:0";

#[test]
fn adding_restarting_and_removing_a_node_disturbs_no_other() {
    let (project, events) = (Project::new(&windowed(2, 1)), events::disordered(100, 4_000));
    let services = Services::new(&project);
    let _broker = services.broker();
    let mut totals = services.node("totals");
    project.produce(&events[..1_000]);

    project.write("pipeline.toml", windowed(2, 1) + &node("copy", 1, "SELECT * FROM totals"));
    drop(services.node("copy"));
    project.produce(&events[1_000..2_000]);
    let so_far = Model::of(2, &events[..2_000]).closed_totals();
    project.await_rows("totals", &so_far);
    let copy = services.node("copy");
    project.await_rows("copy", &so_far);

    stop(copy);
    project.write("pipeline.toml", windowed(2, 1));
    project.run("forget copy");
    project.produce(&events[2_000..]);
    project.close_and_assert_totals(2, &Model::of(2, &events));
    assert!(totals.is_running());
    let read = || metric(&totals, "stylus_records_in_total", &[]) == (events.len() + 2) as f64;
    wait::until("one process to have read every record once", read).unwrap();
}

/// Both read the same records. The first is killed halfway, and comes back once the spare has finished.
fn assert_spare_stands_in(first: &Project, spare: &Project) {
    let events = events::disordered(101, 4_000);
    let model = Model::of(2, &events);
    let (running, _spare) = (ready(first.spawn(RUN)), ready(spare.spawn(RUN)));
    first.produce(&events[..2_000]);
    let so_far = Model::of(2, &events[..2_000]).closed_totals();
    first.await_rows("totals", &so_far);
    drop(running);

    spare.produce(&events[2_000..]);
    spare.close_and_assert_totals(2, &model);
    assert_same(&first.consume("totals"), &so_far);

    let _first = ready(first.spawn(RUN));
    first.await_rows("totals", &model.totals());
    first.assert_totals(&model);
}

#[test]
fn a_spare_with_a_broker_of_its_own_stands_in() {
    let centre = Project::new("name = \"centre\"");
    let services = Services::new(&centre);
    let broker = services.broker();
    let [first, spare] = [(); 2].map(|()| Project::new(&windowed(2, 2)));
    for project in [&first, &spare] {
        project.edit("idle =", &format!("broker = \"{}\"\nidle =", services.address));
    }
    spare.edit("name = \"shop\"", "name = \"spare\"");
    assert_spare_stands_in(&first, &spare);
    // The source's broker follows each copy apart, so its retention waits for both.
    for pipeline in ["shop", "spare"] {
        assert!(metric(&broker, "stylus_step", &[("pipeline", pipeline)]) > 0.0);
    }
}

#[test]
fn a_spare_on_the_same_broker_stands_in() {
    let centre = Project::new("name = \"centre\"");
    let services = Services::new(&centre);
    let _broker = services.broker();
    let [first, spare] = [(); 2].map(|()| Project::new(&windowed(2, 2)));
    for project in [&first, &spare] {
        project.edit("name = \"shop\"", &format!("name = \"shop\"\nbroker = \"{}\"", services.address));
    }
    spare.edit("name = \"shop\"", "name = \"spare\"\nprefix = \"spare\"");
    spare.edit("idle =", "shared = true\nidle =");
    assert_spare_stands_in(&first, &spare);
}
