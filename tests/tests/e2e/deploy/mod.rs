//! `stylus deploy`. Each format is read back by its own tool, and the commands in it then run one pipeline.

mod compose;
mod kubernetes;
mod output;
mod systemd;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stylus_tests::sandbox::private_address;
use stylus_tests::{Finished, Process, wait};

use crate::support::events;
use crate::support::model::Model;
use crate::support::pipeline::source;
use crate::support::project::{Project, assert_exit, stop};
use crate::support::rows::{self, assert_same};
use crate::support::services::ready;

/// What shells, systemd, YAML, Compose and Kubernetes would each take for something else.
const FOLDER: &str = "it's \"100%n\" $HOME ${X} \\ #é: [a]";
const QUERY: &str = "sql/$(HOME) $$ #1.sql";
const SECRET: &str = "hunter2-4f1c";
const VARIABLES: [(&str, &str); 2] = [("STYLUS_TOKEN", "a-token-that-is-long-enough-0123456789"), ("LABEL", SECRET)];
const NODES: &str = r#"
[nodes.totals]
shards = 2
memory = "100MiB"
sql_file = 'sql/$(HOME) $$ #1.sql'

[nodes.Labelled_1]
python = "code/label.py"
inputs = ["events"]
params = { label = "${LABEL}", other = "${OTHER:-default}" }

[nodes.broker]
inputs = ["totals"]
sink = { files = "out", age = "100ms" }
"#;
const FILES: [(&str, &str); 3] = [
    (
        QUERY,
        "  -- Indented, with \u{2028} and no last newline.\n\
         SELECT window_start, name, count(*) AS hits, sum(n) AS total\n\
         FROM TUMBLE(events, ts, INTERVAL '1' MINUTE) GROUP BY window_start, name",
    ),
    ("code/label.py", "from rules.words import words\n\n\ndef process(_, context):\n\treturn words(context.params)\n"),
    ("code/rules/words.py", "def words(params):\n    return {'label': params['label'] + ' ' + params['other']}\n"),
];

/// A pipeline with a query file, Python, a sink and a followed file. The project's commands use its broker.
struct Shop {
    project: Project,
    broker: String,
}

/// A process as its manager would start it.
struct Launch {
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Shop {
    fn new() -> Self {
        // It is stopping that must make the checkpoints.
        let head = source(1).replace("\"100ms\"", "\"1h\"").replace("\"200ms\"", "\"1h\"\nstore = \"store\"");
        let (pipeline, file) = (format!("{head}follow = \"logs/*.jsonl\"\n{NODES}"), format!("{FOLDER}/shop.toml"));
        let shop =
            Self { project: Project::new("").with(&[("STYLUS_FILE", &file)]), broker: private_address().unwrap() };
        FILES.iter().chain([&("shop.toml", &*pipeline)]).for_each(|(name, text)| put(&shop.path(name), text));
        fs::create_dir(shop.path("logs")).unwrap();
        shop
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.path(FOLDER).join(name)
    }

    /// Writes the files into `made/`, with the secrets at hand.
    fn deploy(&self, arguments: &str) {
        assert_exit(0, self.project.run_with(&VARIABLES, &format!("deploy {arguments} --out made")));
        for text in self.project.list("made").iter().map(|file| fs::read_to_string(file).unwrap()) {
            assert!(VARIABLES.iter().all(|(_, value)| !text.contains(value)), "{text}");
        }
    }

    /// Runs the services, of which the broker is the first, and stops them as their manager would.
    fn assert_works(self, launches: Vec<Launch>, grace: Duration) {
        assert_eq!((launches.len(), launches[0].arguments[0].as_str()), (6, "broker"));
        let (events, logs, out) = (events::disordered(70, 1_000), self.path("logs"), format!("{FOLDER}/out"));
        let start = |launch: &Launch| {
            let mut command = self.project.command("");
            command.env_remove("STYLUS_FILE").args(&launch.arguments).envs(launch.variables.clone());
            Process::spawn(&mut command).unwrap()
        };
        let mut services: Vec<_> = launches.iter().map(start).collect::<Vec<_>>().into_iter().map(ready).collect();
        let project = self.project.with(&VARIABLES).with(&[("STYLUS_BROKER", &self.broker)]);
        put(&logs.join("events.jsonl"), events::lines(&[&events[..], &events::closing(1)].concat()));

        let totals = Model::of(1, &events).totals();
        project.await_rows("totals", &totals);
        project.await_rows("Labelled_1", &vec![json!({ "label": format!("{SECRET} default") }); events.len() + 1]);
        wait::until("the sink's files", || delivered(&project.path(&out)).len() >= totals.len()).unwrap();
        assert_same(&delivered(&project.path(&out)), &totals);

        assert!(project.checkpoints("totals", "store").iter().all(|upload| upload["step"] == 0));
        for service in services.split_off(1) {
            let asked = Instant::now();
            stop(service);
            assert!(asked.elapsed() < grace);
        }
        let (shards, uploads) = (project.status("totals"), project.checkpoints("totals", "store"));
        assert_eq!(shards.len(), 2);
        for last in shards {
            assert!(uploads.iter().any(|it| it["shard"] == last["shard"] && it["step"] == last["step"]), "{last}");
        }
        stop(services.remove(0));
    }

    /// Moves a container's command to a folder that stands for its root, and to loopback.
    fn contain(&self, launch: Launch, root: &Path, broker_host: &str) -> Launch {
        let moved = |word: String| match word.as_str() {
            "0.0.0.0:9400" => "127.0.0.1:0".into(),
            _ if word == "0.0.0.0:7400" || word == format!("{broker_host}:7400") => self.broker.clone(),
            _ if word.starts_with('/') => format!("{}{word}", root.display()),
            _ => word,
        };
        let variables = launch.variables.into_iter().map(|(name, value)| (name, moved(value))).collect();
        Launch { arguments: launch.arguments.into_iter().map(moved).collect(), variables }
    }
}

fn delivered(folder: &Path) -> Vec<Value> {
    let rows = |path: PathBuf| match path.extension() {
        _ if path.file_name().unwrap().to_string_lossy().starts_with(['.', '_']) => Vec::new(),
        Some(kind) if kind == "jsonl" => rows::parse(&fs::read_to_string(path).unwrap()),
        _ => delivered(&path),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|entry| rows(entry.path())).collect()
}

fn put(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Stands for the mount of a folder.
fn link(folder: &Path, place: &Path) {
    [folder, place.parent().unwrap()].iter().for_each(|it| fs::create_dir_all(it).unwrap());
    std::os::unix::fs::symlink(folder, place).unwrap();
}

#[track_caller]
fn tool(command: &mut Command) -> Finished {
    let process = Process::spawn(command).expect("a tool is missing; ops/setup/validators.sh installs it");
    assert_exit(0, process.finish().unwrap())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
