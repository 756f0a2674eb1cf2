//! State may be larger than the memory budget.

use stylus_tests::wait;

use crate::support::events::{self, Event};
use crate::support::model::Model;
use crate::support::pipeline::windowed;
use crate::support::project::Project;
use crate::support::rows::assert_same;
use crate::support::services::{Services, metric};

const KEYS: usize = 100_000;
const KEY_BYTES: usize = 1_000;

#[test]
fn one_window_holds_three_times_the_budget() {
    let project = Project::new(&format!("memory = \"32MiB\"\n{}", windowed(1, 1)));
    project.edit("every = \"100ms\"", "every = \"1s\"");
    let event = |key: usize| Event::new(key, 0, &format!("{key:x<KEY_BYTES$}"), key as i64);
    // Some keys come back long after they have left memory.
    let events: Vec<_> = (0..KEYS).chain((0..KEYS).step_by(7)).map(event).collect();
    let services = Services::new(&project);
    let _broker = services.broker();
    let node = services.node("totals");

    project.produce(&events);
    project.produce(&events::closing(1));
    let totals = Model::of(1, &events).totals();
    let written = || metric(&node, "stylus_records_out_total", &[]) >= totals.len() as f64;
    wait::until("the window to close", written).unwrap();
    assert_same(&project.consume("totals"), &totals);
}
