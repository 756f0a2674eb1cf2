//! `stylus state`.

use serde_json::{Value, json};
use stylus_tests::wait;

use super::{COUNTS, now, running};
use crate::support::events::{Event, START, time};
use crate::support::pipeline::{node, source};
use crate::support::project::Project;
use crate::support::rows::{self, assert_mentions};

const OTHERS: &str = r#"
[tables.names]
key = "name"
columns = { name = "text", team = "text" }

[nodes.timed]
processor = "timed totals"
inputs = ["events"]

[nodes.merged]
processor = "merged totals"
inputs = ["events"]
window = "1m"

[nodes.script]
python = "it.py"
inputs = ["events"]
key_by = "name"
order = "arrival"
"#;

fn grouped(window: &str) -> String {
    format!("SELECT window_start, name, sum(n) AS n FROM {window} GROUP BY window_start, name")
}

#[test]
fn every_operator_shows_what_it_holds() {
    let ranked =
        |by: &str, from: &str| format!("SELECT id FROM {from} QUALIFY row_number() OVER (PARTITION BY {by}) = 1");
    let nodes = [
        node("counts", 2, COUNTS),
        node("hops", 1, &grouped("HOP(events, ts, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)")),
        node("visits", 1, &grouped("SESSION(events, ts, INTERVAL '1' HOUR)")),
        node("top", 1, &ranked("window_start, name ORDER BY n DESC", "TUMBLE(events, ts, INTERVAL '1' HOUR)")),
        node("once", 1, &ranked("name ORDER BY ts", "events")),
        node(
            "pairs",
            1,
            "SELECT a.id FROM events a LEFT JOIN events b ON a.id = b.n AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR",
        ),
        node("teams", 1, "SELECT id, team FROM events JOIN names ON events.name = names.name"),
        node("plain", 1, "SELECT id FROM events"),
    ];
    let project = Project::new(&(source(1) + &nodes.concat() + OTHERS));
    project.edit("every = \"100ms\"", "every = \"1h\"");
    project.write(
        "it.py",
        "def process(record, context):\n    context.state.setdefault('ids', []).append(record['id'])\n",
    );
    project.write("names.jsonl", "{\"name\":\"tea\",\"team\":\"red\"}\n");
    project.run("produce names names.jsonl");
    let _run = running(&project);
    project.produce(&[Event::new(100, 1, "tea", 5), Event::new(101, 2, "cake", 6)]);
    wait::until("two totals", || project.consume("counts").len() == 2).unwrap();
    let before = now();
    project.produce(&[Event::new(102, 55, "tea", 7)]);
    wait::until("a third", || project.consume("counts").len() == 3).unwrap();

    let state = |arguments: &str| -> Vec<Value> {
        project.await_caught_up(arguments.split(' ').next().unwrap());
        let held = rows::parse(&project.run(&format!("state {arguments}")).stdout);
        held.iter().map(|it| json!([it["kind"], it["key"], it["value"]])).collect()
    };
    let (tea, at) = (json!({ "name": "tea" }), |seconds: i64| time(START + seconds));
    let totals = |kind: &str, start, end| json!([kind, tea, { "window_start": at(start), "window_end": at(end), "sum(events.n)": 12 }]);
    assert_eq!(state("counts tea"), [json!(["total", tea, { "count(1)": 2 }])]);
    assert_eq!(state(&format!("counts tea --at {before}")), [json!(["total", tea, { "count(1)": 1 }])]);
    assert_eq!(state("counts").len(), 2);
    assert_eq!(state("hops tea"), [totals("window", -60, 60), totals("window", 0, 120)]);
    assert_eq!(state("visits tea"), [totals("session", 1, 3_655)]);
    assert_eq!(state("top tea")[0][2]["rows"][0]["id"], 102);
    assert_eq!(state("once tea"), [json!(["first", tea, { "emitted": true, "until": null, "waiting": [] }])]);
    let row = json!({ "side": "left", "row": { "id": 101, "ts": at(2) }, "until": at(3_602), "matched": false });
    assert_eq!(state("pairs 101"), [json!(["join", { "id": 101 }, row])]);
    assert_eq!(state("teams"), [json!(["table", tea, { "name": "tea", "team": "red" }])]);

    let timed = state("timed tea");
    assert_eq!(timed[0], json!(["key", "tea", { "state": { "so far": [1, 5] }, "timers": [at(60)] }]));
    assert_eq!((&timed[1][0], &timed[1][2]["record"]["id"], timed.len()), (&json!("waiting"), &json!(102), 2));
    assert_eq!(
        state("merged tea"),
        [json!(["window", "tea", { "window_start": at(0), "window_end": at(60), "total": [2, 12] }])]
    );
    assert_eq!(state("script tea")[0][2]["state"], json!({ "ids": [100, 102] }));
    assert_mentions(&project.run("state plain").log, &["stateless"]);
    assert_mentions(&project.run("state counts coffee").log, &["holds nothing for the key `coffee`"]);
}
