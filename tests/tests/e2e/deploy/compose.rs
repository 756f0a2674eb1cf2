use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use stylus_tests::installed;

use super::{Launch, Shop, VARIABLES, items, link, put, text, tool};
use crate::support::pipeline::windowed;
use crate::support::project::Project;

/// The services, with their variables replaced.
fn services(project: &Project, variables: &[(&str, &str)]) -> Value {
    let mut compose = Command::new(installed("docker-compose", "docker-compose"));
    compose.env_clear().envs(variables.iter().copied()).env("HOME", project.path(""));
    let finished = tool(compose.args(["config", "--format", "json"]).current_dir(project.path("made")));
    assert_eq!(finished.log, "");
    // It writes a file that could be read again.
    serde_json::from_str::<Value>(&finished.stdout.replace("$$", "$")).unwrap()["services"].take()
}

#[test]
fn its_services_run_the_pipeline_and_stop_within_their_grace() {
    let shop = Shop::new();
    shop.deploy("compose");
    let services = services(&shop.project, &VARIABLES);
    assert_eq!(services["totals-1"]["mem_limit"], ((100 + 128) << 20).to_string());
    assert!(services["totals-1"]["depends_on"]["broker"].is_object());
    let published: Vec<_> = services.as_object().unwrap().values().flat_map(|it| items(&it["ports"])).collect();
    assert!(published.len() == 2 && published.iter().all(|port| port["host_ip"] == "127.0.0.1"));

    // All share the volume, so they share a root here. The checks look for two of its folders beside the file.
    let root = shop.project.path("root");
    ["out", "store"].iter().for_each(|name| link(&shop.path(name), &root.join("srv/stylus/pipeline").join(name)));
    let launch = |service: &Value| {
        for mount in items(&service["volumes"]).filter(|mount| mount["type"] == "bind") {
            let (source, target) = (Path::new(text(&mount["source"])), root.join(&text(&mount["target"])[1..]));
            assert_eq!(mount["read_only"], true);
            if source.is_dir() { link(source, &target) } else { put(&target, fs::read(source).unwrap()) }
        }
        let variables = service["environment"].as_object().unwrap().iter();
        let variables = variables.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect();
        let arguments = items(&service["command"]).map(|word| text(word).into()).collect();
        shop.contain(Launch { arguments, variables }, &root, "broker")
    };
    let mut launches: Vec<_> = services.as_object().unwrap().values().map(launch).collect();
    launches.sort_by_key(|launch| launch.arguments[0].clone());
    let grace = text(&services["totals-1"]["stop_grace_period"]).trim_end_matches('s').parse().unwrap();
    shop.assert_works(launches, Duration::from_secs(grace));
}

#[test]
fn a_bucket_gets_its_credentials_and_a_folder_elsewhere_is_bound() {
    let sink = "[nodes.saved]\ninputs = [\"totals\"]\nsink = { files = \"/mnt/results\" }\n";
    let project = Project::new(&(windowed(1, 1) + sink));
    project.run("deploy compose --store s3://bucket/shop --tls --image registry.example/stylus:1 --out made");

    let saved = &services(&project, &[("AWS_SECRET_ACCESS_KEY", "key")])["saved-0"];
    assert_eq!(saved["image"], "registry.example/stylus:1");
    assert_eq!(saved["environment"]["AWS_SECRET_ACCESS_KEY"], "key");
    assert_eq!(saved["environment"]["AWS_REGION"], Value::Null);
    let mount = |target: &str| items(&saved["volumes"]).find(|it| it["target"] == target).unwrap();
    assert!(mount("/mnt/results")["source"] == "/mnt/results" && mount("/mnt/results")["read_only"] != true);
    let tls = Path::new(text(&saved["environment"]["STYLUS_TLS_KEY"])).parent().unwrap();
    assert!(text(&mount(tls.to_str().unwrap())["source"]).ends_with("/tls"));
}
