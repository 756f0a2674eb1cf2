//! What `check` refuses in a node that is not SQL.

use crate::support::project::Project;
use crate::support::rows::assert_mentions;

const HEAD: &str = r#"name = "shop"
streams.events = { time = "ts", columns = { id = "int", ts = "timestamp", name = "text", n = "int" } }
streams.odd = { columns = { id = "text", ts = "timestamp", name = "text", n = "int", more = "json" } }
streams.short = { columns = { id = "int" } }
tables.names = { key = "name", columns = { name = "text" } }
nodes.sums.sql = "SELECT name, sum(n) AS n FROM events GROUP BY name"
nodes.bare = { command = ["cat"], inputs = ["events"] }
[nodes.it]
"#;

/// Each has the node's keys, with the one at fault last, and what the refusal says.
const MISTAKES: [(&[&str], &str); 28] = [
    (&["inputs = ['events']", "processor = 'sfit'"], "no processor `sfit`; did you mean `sift`?"),
    (&["processor = 'sift'", "python = 'it.py'"], "the node has `processor` too"),
    (&["processor = 'sift'", "inputs = ['evnts']"], "unknown stream `evnts`; did you mean `events`?"),
    (&["processor = 'sift'", "inputs = []"], "at least one stream"),
    (&["processor = 'sift'", "inputs = ['events', 'events']"], "named twice"),
    (&["processor = 'sift'", "inputs = ['names']"], "is a table"),
    (&["processor = 'sift'", "inputs = ['bare']"], "once it declares its `columns`"),
    (&["sql = 'SELECT * FROM bare'"], "once it declares its `columns`"),
    (&["outputs.own = {}", "inputs = ['it.own']", "processor = 'sift'"], "in a cycle"),
    (&["processor = 'sift'", "inputs = ['odd']"], "`id`: invalid type: string"),
    (&["processor = 'sift'", "inputs = ['short']"], "missing field `ts`"),
    (&["processor = 'merger'", "inputs = ['events']"], "takes 2, in this order: Query, Click"),
    (&["processor = 'sift'", "inputs = ['events']", "params = { posion = 1 }"], "did you mean `poison`?"),
    (&["processor = 'sift'", "inputs = ['events']", "params = { poison = 'x' }"], "`poison`: invalid type"),
    (&["processor = 'sift'", "inputs = ['events']", "ttl = '1h'"], "for a stateful processor"),
    (&["processor = 'sift'", "inputs = ['events']", "window = '1h'"], "for a monoid"),
    (&["processor = 'sift'", "inputs = ['events']", "lateness = '1h'"], "needs `time`"),
    (&["processor = 'sift'", "inputs = ['events']", "outputs.rejects = {}"], "choose another"),
    (&["processor = 'sift'", "inputs = ['events']", "key_by = 'name'"], "unknown key `key_by`"),
    (&["inputs = ['events']", "processor = 'merged totals'"], "a monoid needs one"),
    (&["inputs = ['events']", "python = 'missing.py'"], "cannot read it"),
    (&["python = 'it.py'", "inputs = ['events']", "key_by = 'naem'"], "did you mean `name`?"),
    (&["python = 'it.py'", "inputs = ['odd']", "key_by = 'more'"], "is json"),
    (&["python = 'it.py'", "inputs = ['events', 'odd']", "key_by = 'id'"], "(int) in one input and (text) in another"),
    (&["python = 'it.py'", "inputs = ['events', 'odd']", "key_by = { events = 'id' }"], "`odd` is missing"),
    (&["python = 'it.py'", "inputs = ['sums']", "key_by = 'name'", "ttl = '1h'"], "`sums` has none"),
    (&["inputs = ['events']", "command = 'jq -c .'"], "as a list"),
    (&["command = ['cat']", "inputs = ['events']", "state = 'postgres://localhost'"], "the URL of a Redis"),
];

#[test]
fn each_is_refused_with_its_line() {
    let project = Project::new("");
    project.write("it.py", "");
    for (keys, words) in MISTAKES {
        project.write("pipeline.toml", format!("{HEAD}{}\n", keys.join("\n")));
        let line = format!("pipeline.toml:{}:", HEAD.lines().count() + keys.len());
        assert_mentions(&project.exits(2, "check").log, &[words, &line]);
    }
}
