//! Code that changes while the pipeline file does not.

use stylus_tests::Signal;

use super::python::project;
use super::{column, events};
use crate::support::events::rows;
use crate::support::pipeline::source;
use crate::support::project::Project;
use crate::support::rows::assert_mentions;

#[test]
fn a_new_version_needs_a_clean_stop_and_keeps_its_state() {
    let script = "def process(record, context):\n    context.state['n'] = context.state.get('n', 0) + record['n']\n    return record | context.state\n";
    let (project, all) = (project("key_by = 'name'\norder = 'arrival'\nversion = 1", script), events([1, 0, 5]));
    project.edit("upload_every = \"200ms\"", "upload_every = \"1h\"");
    project.drain(&all[..1]);
    project.produce(&all[1..2]);
    let run = project.spawn("run --listen 127.0.0.1:0");
    run.broker_address().unwrap();
    project.await_rows("it", &rows(&events([1, 1])));
    let family = run.pid().children();
    run.stop(Signal::KILL).unwrap();
    stylus_tests::wait::until("its processes to end", || family.iter().all(|it| !it.is_alive())).unwrap();

    project.edit("version = 1", "version = 'two'");
    assert_mentions(&project.exits(2, "run --drain").log, &["node `it` has changed"]);
    project.edit("version = 'two'", "version = 1");
    project.run("run --drain");
    project.edit("version = 1", "version = 'two'");
    project.drain(&all[2..]);
    assert_eq!(column(&project.consume("it"), "n"), [1, 1, 6]);
}

#[test]
fn a_changed_type_of_key_is_refused_and_one_of_state_loses_no_record() {
    let node = "\n[nodes.it]\nprocessor = 'evolving'\ninputs = ['events']\n";
    let (project, all) = (Project::new(&(source(1) + node)), events([1, 2]));
    let release = |name| project.run_with(&[("TEST_RELEASE", name)], "run --drain");
    project.drain(&all[..1]);
    project.produce(&all[1..]);

    let (key, state) = (release("new key"), release("new state"));
    assert_eq!((key.code, state.code), (Some(2), Some(1)));
    assert_mentions(&key.log, &["no longer fits", "evolving by text", "evolving by (text, int)"]);
    assert_mentions(&state.log, &["the stored `last` does not fit its type"]);
    project.run("run --drain");
    assert_eq!(column(&project.consume("it"), "had"), [false, true]);
    assert!(project.consume("it.rejects").is_empty());
}
