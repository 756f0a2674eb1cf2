//! The Spark engine, on a cluster of two executors that each test starts. `make test-spark` runs these.

use std::process::Command;

use stylus_tests::Finished;

use super::cases::{self, Case};
use crate::support::events;
use crate::support::pipeline::source;
use crate::support::project::{Project, assert_exit};
use crate::support::rows::assert_mentions;

const CLUSTER: &str = "--engine spark -- --master local-cluster[2,1,1024] --conf spark.ui.enabled=false \
                       --conf spark.driver.host=127.0.0.1 --conf spark.driver.bindAddress=127.0.0.1 \
                       --conf spark.locality.wait=0 --conf spark.scheduler.minRegisteredResourcesRatio=1";

fn submit(project: &Project, arguments: &str) -> Finished {
    let setup = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/setup/spark.sh")).output().unwrap();
    assert!(setup.status.success(), "{}", String::from_utf8_lossy(&setup.stderr));
    let programs = String::from_utf8(setup.stdout).unwrap();
    let (path, scratch) = (format!("{}:{}", programs.trim(), std::env::var("PATH").unwrap()), project.path(""));
    let variables = [
        ("PATH", path.as_str()),
        ("SPARK_LOCAL_IP", "127.0.0.1"),
        ("SPARK_LOCAL_HOSTNAME", "127.0.0.1"),
        ("SPARK_LOCAL_DIRS", scratch.to_str().unwrap()),
        // These JVMs live too briefly to repay the optimising compiler.
        ("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"),
    ];
    let mut command = project.command(arguments);
    stylus_tests::Process::spawn(command.env_remove("SPARK_HOME").envs(variables)).unwrap().finish().unwrap()
}

fn check(case: &Case) -> String {
    let log = assert_exit(0, submit(&case.project, &case.backfill(CLUSTER))).log;
    case.assert_as_live();
    assert_mentions(&log, &["(executor 0)", "(executor 1)"]);
    log
}

#[test]
#[ignore = "needs Spark: make test-spark"]
fn sql_rust_and_python_give_what_they_gave_live_though_a_task_is_killed() {
    let case = cases::languages();
    case.project.write("kill-at-0", "");
    assert_mentions(&check(&case), &["Lost task", "stylus ended with status -9"]);
}

#[test]
#[ignore = "needs Spark: make test-spark"]
fn trending_gives_what_it_gave_live() {
    let case = cases::trending(false);
    assert_exit(0, submit(&case.project, &case.backfill_from_archives(CLUSTER)));
    case.assert_as_live();
}

#[test]
#[ignore = "needs Spark: make test-spark"]
fn log_merge_gives_what_it_gave_live() {
    check(&cases::log_merge());
}

#[test]
#[ignore = "needs Spark: make test-spark"]
fn a_task_that_always_fails_ends_the_job_with_its_message() {
    let project = Project::new(&(source(1) + "\n[nodes.it]\npython = \"it.py\"\ninputs = [\"events\"]\n"));
    project.write("it.py", "raise ValueError('no such model')");
    project.write("events.jsonl", events::lines(&events::disordered(1, 5)));
    let backfill =
        format!("backfill --input events=events.jsonl --output it=out {CLUSTER} --conf spark.task.maxFailures=2");
    assert_mentions(&assert_exit(1, submit(&project, &backfill)).log, &["failed 2 times", "no such model"]);
    assert!(!project.path("out").exists());
}
