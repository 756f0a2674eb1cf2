use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Launch, Shop, VARIABLES, tool};
use crate::support::pipeline::windowed;
use crate::support::project::Project;

/// The broker's is the first.
fn services(project: &Project) -> Vec<PathBuf> {
    let verified = tool(Command::new("systemd-analyze").arg("verify").args(project.list("made")));
    assert!(!verified.log.contains("stylus"), "{}", verified.log);
    let mut units = project.list("made");
    units.retain(|unit| unit.extension().unwrap() == "service");
    units.sort_by_key(|unit| (!unit.ends_with("stylus-shop-broker.service"), unit.clone()));
    units
}

/// A unit's settings as systemd has read them.
struct Unit(String);

impl Unit {
    fn read(path: &PathBuf) -> Self {
        let dump =
            tool(Command::new("systemd-analyze").arg("verify").arg(path).env("SYSTEMD_LOG_LEVEL", "debug")).stdout;
        let name = format!("-> Unit {}:", path.file_name().unwrap().display());
        Self(dump.split_once(&name).unwrap().1.into())
    }

    fn get(&self, key: &str) -> &str {
        self.0.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")).unwrap()
    }

    /// It shows them quoted for a shell, and before it replaces variables.
    fn arguments(&self) -> Vec<String> {
        let words =
            tool(Command::new("sh").args(["-c", &format!("printf '%s\\0' {}", self.get("Command Line"))])).stdout;
        let (program, words) = words.split_once('\0').unwrap();
        assert_eq!(program, env!("CARGO_BIN_EXE_stylus-under-test"));
        assert!(!words.replace("$$", "").contains('$'), "{words} has a variable");
        words.split_terminator('\0').map(|word| word.replace("$$", "$")).collect()
    }
}

#[test]
fn its_units_run_the_pipeline_and_stop_within_their_grace() {
    let shop = Shop::new();
    shop.deploy(&format!("systemd --listen {} --http 127.0.0.1:0", shop.broker));
    let units: Vec<_> = services(&shop.project).iter().map(Unit::read).collect();
    let last = &units[5];
    assert_eq!(last.get("MemoryMax"), ((100 + 128) << 20).to_string());
    assert_eq!((last.get("EnvironmentFile"), last.get("KillMode")), ("/etc/stylus/shop.env", "mixed"));
    assert!(last.0.contains("After: stylus-shop-broker.service"));

    let grace = Duration::from_secs(last.get("TimeoutStopSec").trim_end_matches('s').parse().unwrap());
    let variables = VARIABLES.map(|(name, value)| (name.into(), value.into()));
    let launches = units.iter().map(|unit| Launch { arguments: unit.arguments(), variables: variables.to_vec() });
    shop.assert_works(launches.collect(), grace);
}

#[test]
fn on_kafka_a_monitor_stands_for_the_broker_and_each_service_has_a_port() {
    let project = Project::new(&format!("broker = \"${{CLUSTER}}\"\n{}", windowed(2, 2)));
    let project = project.with(&[("CLUSTER", "kafka://127.0.0.9:9092")]);
    project.run("deploy systemd --out made");

    let commands = services(&project).into_iter().map(|unit| Unit::read(&unit).arguments().join(" "));
    let folder = project.path("").canonicalize().unwrap();
    let paths = format!("--file {0}/pipeline.toml --data {0}/.stylus", folder.display());
    let expected = [("monitor", 9400), ("node totals --shard 0", 9401), ("node totals --shard 1", 9402)];
    let expected = expected.map(|(command, port)| format!("{command} {paths} --http 127.0.0.1:{port}"));
    assert_eq!(commands.collect::<Vec<_>>(), expected);
}
