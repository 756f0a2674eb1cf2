//! `stylus demo` keeps to itself. `make test-dist` runs it to its end.

use stylus_tests::{Process, Signal, wait};

use crate::support::project::{Project, assert_exit};

#[test]
fn it_ignores_the_users_pipeline_and_leaves_nothing_when_interrupted() {
    let project = Project::new("not a pipeline");
    std::fs::create_dir(project.path("tmp")).unwrap();
    let mut command = project.command("demo");
    command.env("TMPDIR", project.path("tmp")).env("STYLUS_DATA", project.path("users"));
    let mut demo = Process::spawn(&mut command).unwrap();
    wait::until("the first figures", || demo.stdout().contains(" 1 s ") || !demo.is_running()).unwrap();
    let run = demo.child("run").unwrap_or_else(|| panic!("it has ended:\n{}", demo.log()));
    let started = [demo.pid().children(), run.children()].concat();
    assert_exit(1, demo.stop(Signal::INT).unwrap());

    assert!(started.iter().all(|process| !process.is_alive()));
    assert!(project.list("tmp").is_empty() && !project.path("users").exists());
}
