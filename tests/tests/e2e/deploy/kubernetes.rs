use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::{FILES, Launch, Shop, VARIABLES, items, link, put, text, tool};
use crate::support::pipeline::{node, source};
use crate::support::project::Project;

const AS_JSON: &str = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1], 'rb')))))";

/// Checks the file against the schemas of the oldest version that it is for, and against the rules for names.
fn objects(project: &Project) -> Vec<Value> {
    let python = tool(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/setup/validators.sh"))).stdout;
    let (python, file) = (Path::new(python.trim()), &project.list("made")[0]);
    let objects = tool(Command::new(python).args(["-c", AS_JSON]).arg(file)).stdout;
    let objects: Vec<Value> = serde_json::from_str(&objects).unwrap();
    let mut validate = Command::new(python.with_file_name("kubernetes-validate"));
    let report = tool(validate.args(["--strict", "-k", "1.28"]).arg(file)).stdout;
    assert_eq!(report.matches("passed for resource").count(), objects.len(), "{report}");

    let names: BTreeSet<_> = objects.iter().map(|it| (text(&it["kind"]), text(&it["metadata"]["name"]))).collect();
    assert_eq!(names.len(), objects.len());
    for (_, name) in names {
        let is_plain = name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
        assert!(
            is_plain && name.len() <= 52 && name.starts_with(char::is_alphabetic) && !name.ends_with('-'),
            "{name}"
        );
    }
    objects
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &Value) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name).unwrap()
}

fn sets(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().filter(|it| it["kind"] == "StatefulSet")
}

/// Does a kubelet's work for one pod.
fn launch(shop: &Shop, objects: &[Value], set: &Value, ordinal: u64) -> Launch {
    let root = shop.project.path(&format!("pods/{}-{ordinal}", text(&set["metadata"]["name"])));
    let pod = &set["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    for mount in items(&container["volumeMounts"]) {
        let place = root.join(&text(&mount["mountPath"])[1..]);
        let templates = items(&set["spec"]["volumeClaimTemplates"]).map(|it| &it["metadata"]);
        let volume = items(&pod["volumes"]).chain(templates).find(|it| it["name"] == mount["name"]).unwrap();
        if let Some(map) = volume.get("configMap") {
            let key = text(&mount["subPath"]);
            assert!(key.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it)), "{key}");
            put(&place, text(&find(objects, "ConfigMap", &map["name"])["data"][key]));
        } else if let Some(claim) = volume.get("persistentVolumeClaim") {
            find(objects, "PersistentVolumeClaim", &claim["claimName"]);
            link(&shop.path(place.file_name().unwrap().to_str().unwrap()), &place);
        }
    }
    for (name, contents) in FILES {
        assert_eq!(std::fs::read_to_string(root.join("srv/stylus/pipeline").join(name)).unwrap(), contents);
    }
    let variable = |entry: &Value| {
        let (from, secret) = (&entry["valueFrom"], &entry["valueFrom"]["secretKeyRef"]);
        let value = match VARIABLES.iter().find(|(key, _)| secret["key"] == *key && secret["name"] == "shop-env") {
            Some((_, value)) => (*value).into(),
            None if secret["optional"] == true => return None,
            None if from["fieldRef"]["fieldPath"] == "metadata.labels['apps.kubernetes.io/pod-index']" => {
                ordinal.to_string()
            }
            None => text(&entry["value"]).into(),
        };
        Some((text(&entry["name"]).to_owned(), value))
    };
    let variables: Vec<(String, String)> = items(&container["env"]).filter_map(variable).collect();
    let expand = |word: &str| {
        variables.iter().fold(word.to_owned(), |it, (name, value)| it.replace(&format!("$({name})"), value))
    };
    let arguments = items(&container["args"]).map(|word| expand(text(word))).collect();
    let broker = &find(objects, "Service", &"shop-broker".into())["metadata"]["name"];
    shop.contain(Launch { arguments, variables }, &root, text(broker))
}

#[test]
fn its_pods_run_the_pipeline_and_stop_within_their_grace() {
    let shop = Shop::new();
    shop.deploy("kubernetes");
    let objects = objects(&shop.project);
    for set in sets(&objects) {
        let service = find(&objects, "Service", &set["spec"]["serviceName"]);
        assert_eq!(service["spec"]["selector"], set["spec"]["template"]["metadata"]["labels"]);
    }
    let pod = &find(&objects, "StatefulSet", &"shop-node-totals".into())["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["resources"]["limits"]["memory"], "228Mi");
    assert_eq!(pod["containers"][0]["readinessProbe"]["httpGet"]["path"], "/readyz");

    let pods = sets(&objects).flat_map(|set| (0..set["spec"]["replicas"].as_u64().unwrap()).map(move |it| (set, it)));
    let launches = pods.map(|(set, ordinal)| launch(&shop, &objects, set, ordinal)).collect();
    shop.assert_works(launches, Duration::from_secs(pod["terminationGracePeriodSeconds"].as_u64().unwrap()));
}

#[test]
fn names_that_it_would_refuse_stay_apart_and_keys_stay_out_of_the_file() {
    let long = "x".repeat(70);
    let names = ["a_b", "a-b", "A-b", "_", &format!("{long}1"), &format!("{long}2")];
    let nodes = names.map(|name| node(name, 1, "SELECT id FROM events")).concat();
    let sink = "[nodes.hook]\ninputs = [\"events\"]\nsink = { webhook = \"https://localhost/\", ca = \"ours.pem\" }\n";
    let project = Project::new(&(source(1).replace("\"shop\"", "\"0123\"") + &nodes + sink));
    project.write("ours.pem", "not to be copied");
    project.run("deploy kubernetes --tls --out made");

    let objects = objects(&project);
    assert_eq!(sets(&objects).count(), names.len() + 2);
    assert!(!project.read("made/0123.yaml").contains("not to be copied"));
    let pod = &sets(&objects).next().unwrap()["spec"]["template"]["spec"];
    let mount = items(&pod["containers"][0]["volumeMounts"]).find(|it| it["subPath"] == "ours.pem").unwrap();
    assert!(items(&pod["volumes"]).any(|it| it["name"] == mount["name"] && it["secret"].is_object()));
    assert_eq!(pod["containers"][0]["livenessProbe"]["httpGet"]["scheme"], "HTTPS");
}
