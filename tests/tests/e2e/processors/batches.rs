//! `process_batch` with state and timers.

use serde_json::json;

use super::python::project;
use super::{column, details};
use crate::support::events::Event;
use crate::support::rows::assert_mentions;

/// A second apart.
fn events(names: &str) -> Vec<Event> {
    names.chars().enumerate().map(|(id, name)| Event::new(id, id as i64, &name.to_string(), 1)).collect()
}

#[test]
fn a_batch_has_each_key_once_with_its_own_state_and_timers() {
    let script = r#"
from datetime import timedelta

def process_batch(records, context):
    keys = "".join(own.key for own in context.each)
    for record, own in zip(records, context.each):
        own.state["hits"] = own.state.get("hits", 0) + record["n"]
        if own.key == "c":
            own.set_timer(own.time + timedelta(hours=1))
            own.emit_to("copies", record)
        yield {"among": keys, **own.state}

def on_timer(context):
    return {"among": "timer of " + context.key, **context.state}
"#;
    let project = project("key_by = 'name'\noutputs.copies = {}", script);
    project.drain(&events("abcab"));

    let rows = [("abc", 1), ("abc", 1), ("abc", 1), ("ab", 2), ("ab", 2), ("timer of c", 1)];
    assert_eq!(project.consume("it"), rows.map(|(among, hits)| json!({ "among": among, "hits": hits })));
    assert_eq!(column(&project.consume("it.copies"), "id"), [2]);
}

#[test]
fn a_batch_that_fails_changes_no_state_and_says_why() {
    let script = r#"
def process_batch(records, context):
    for own in context.each:
        own.state["hits"] = own.state.get("hits", 0) + 1
    if any(own.key == "x" for own in context.each):
        context.state
    return [{"key": own.key, **own.state} for own in context.each]
"#;
    let project = project("key_by = 'name'", script);
    let log = project.drain(&events("axbab")).log;

    assert_eq!(column(&project.consume("it"), "hits"), [1, 1, 2, 2]);
    assert_eq!(column(&project.consume("it.rejects"), "offset"), [1]);
    assert_mentions(&details(&project, "it")[0], &["they are in `context.each`", "it.py:6"]);
    assert_mentions(&log, &["a batch failed"]);
}

#[test]
fn keys_with_large_state_come_a_few_at_a_time() {
    let script = r#"
def process_batch(records, context):
    for own in context.each:
        own.state["large"] = "x" * 400_000
        yield {"among": len(records)}
"#;
    let project = project("key_by = 'id'\norder = 'arrival'", script);
    project.drain(&events(&"a".repeat(60)));
    let sizes = column(&project.consume("it"), "among");
    assert_eq!(sizes.len(), 60);
    assert!(sizes.iter().all(|size| size.as_u64() <= Some(16)), "{sizes:?}");
}
