//! What the three formats share.

use crate::support::pipeline::windowed;
use crate::support::project::{Project, assert_exit};

#[test]
fn secrets_need_not_be_at_hand_and_change_nothing() {
    let sinks = r#"
[nodes.table]
inputs = ["totals"]
sink = { postgres = "${DATABASE}" }

[nodes.hook]
inputs = ["totals"]
sink = { webhook = "https://localhost/${HOOK}", headers = { Authorization = "Bearer ${KEY}" } }
"#;
    let project = Project::new(&(windowed(1, 1) + sinks));
    let secrets = [("DATABASE", "postgres://me:hunter2@localhost/db"), ("HOOK", "hunter2"), ("KEY", "hunter2")];
    for target in ["systemd", "kubernetes", "compose"] {
        let printed = project.run(&format!("deploy {target}")).stdout;
        let is_named = |name| printed.replace(&format!("${{{name}}}"), "").contains(name);
        assert!(["DATABASE", "HOOK", "KEY", "PGPASSWORD"].into_iter().all(is_named), "{printed}");
        assert_eq!(assert_exit(0, project.run_with(&secrets, &format!("deploy {target}"))).stdout, printed);
    }
}

#[test]
fn a_variable_that_decides_the_services_must_be_set_here_and_there() {
    let project = Project::new(&windowed(4, 2).replace("shards = 2", "shards = ${SHARDS}"));
    assert!(project.exits(2, "deploy systemd").log.contains("SHARDS is not set"));

    project.edit("${SHARDS}", "${SHARDS:-2}");
    assert!(project.run("deploy systemd").stdout.contains("may set SHARDS"));
    let printed = project.run_with(&[("SHARDS", "3")], "deploy systemd").stdout;
    assert!(printed.contains("must set SHARDS") && printed.contains("node totals --shard 2"), "{printed}");
}

#[test]
fn it_replaces_and_removes_only_its_own_files() {
    let project = Project::new(&windowed(2, 2));
    project.write("compose.yaml", "mine");
    project.write("stylus-shop-mine.service", "mine");
    assert!(project.exits(2, "deploy compose --out .").log.contains("compose.yaml is not from `stylus deploy`"));

    project.run("deploy systemd --out .");
    assert!(project.path("stylus-shop-totals-1.service").exists());
    project.edit("shards = 2", "shards = 1");
    project.run("deploy systemd --out .");
    assert!(project.path("stylus-shop-totals-0.service").exists());
    assert!(!project.path("stylus-shop-totals-1.service").exists());
    assert_eq!([project.read("compose.yaml"), project.read("stylus-shop-mine.service")], ["mine", "mine"]);
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let project = Project::new(&windowed(1, 1).replace("\"1h\"", "\"${AN IDLE:-1h}\""));
    assert!(project.exits(2, "deploy compose").log.contains("the variable \"AN IDLE\""));
    project.edit("AN IDLE", "IDLE");
    assert!(project.exits(2, "deploy systemd --user a%n").log.contains("is not the name"));
    assert!(project.exits(2, "deploy systemd --tls").log.contains("--tls is not for this target"));

    project.write("large.txt", "x".repeat(1 << 20));
    let node = "[nodes.large]\ninputs = [\"events\"]\ncommand = [\"cat\", \"-\", \"large.txt\"]\n";
    project.write("pipeline.toml", windowed(1, 1) + node);
    assert!(project.exits(2, "deploy kubernetes").log.contains("1 MiB of a ConfigMap"));
}

#[test]
fn an_archive_gets_its_folder_or_its_credentials_in_either_form() {
    let file =
        |archive: &str| windowed(1, 1).replace("[nodes.totals]", &format!("[nodes.totals]\narchive = {archive}"));
    for (to, needed) in [("s3://bucket/totals", "AWS_SECRET_ACCESS_KEY"), ("past", "/srv/stylus/pipeline/past")] {
        for archive in [format!("\"{to}\""), format!("{{ to = \"{to}\", every = \"5m\" }}")] {
            let printed = Project::new(&file(&archive)).run("deploy kubernetes").stdout;
            assert!(printed.contains(needed), "{printed}");
        }
    }
    let project = Project::new(&file("{ to = \"${PLACE}\" }"));
    assert!(project.exits(2, "deploy kubernetes").log.contains("PLACE is not set"));
}

#[test]
fn a_broker_with_tls_on_this_machine_is_one_of_the_services() {
    let project = Project::new(&format!("broker = \"tls://localhost:7411\"\n{}", windowed(1, 1)));
    let units = project.run("deploy systemd").stdout;
    assert!(units.contains("stylus-shop-broker.service") && !units.contains("shop-monitor"), "{units}");
    let units = project.run("deploy systemd --broker tls://127.0.0.1:7412").stdout;
    assert!(units.contains("--listen 127.0.0.1:7412") && units.contains("--broker tls://127.0.0.1:7412"), "{units}");
    assert!(project.run("deploy compose --tls").stdout.contains("\"127.0.0.1:7411:7400\""));
}
