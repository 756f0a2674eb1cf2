//! Holds what a node has written against the model's answer.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json::canonical;
use super::rig::Rig;
use crate::model::{Answer, group_by};

const SHOWN: usize = 8;

/// Before a drain: every result that `watermark` makes due is there, and none is wrong. Returns how many were due.
pub async fn so_far(rig: &Rig, node: &str, answer: &Answer, watermark: i64) -> usize {
    let found = results(rig, node, answer).await;
    let due: Vec<_> = answer.rows.iter().filter(|row| row.due <= watermark).map(|row| canonical(&row.value)).collect();
    // A running total that is not due yet may stand anywhere on its way.
    let wrong = if answer.newest_by.is_some() { Vec::new() } else { lacking(&found, &expected(answer)) };
    assert_none(&format!("results of `{node}` before the drain"), &lacking(&due, &found), &wrong);
    due.len()
}

pub async fn all_results(rig: &Rig, node: &str, answer: &Answer) {
    let (expected, found) = (expected(answer), results(rig, node, answer).await);
    assert_none(&format!("results of `{node}`"), &lacking(&expected, &found), &lacking(&found, &expected));
}

/// The rejects are the `late` records, and each says truly where its record lies.
pub async fn all_rejects(rig: &Rig, node: &str, late: &[(&str, i64)]) {
    let (mut found, mut streams) = (Vec::new(), BTreeMap::new());
    for reject in rig.read(&format!("{node}.rejects")).await {
        assert_eq!(reject["reason"], "late", "`{node}` rejected {reject}");
        let record: Value = serde_json::from_str(reject["record"].as_str().unwrap()).unwrap();
        let stream = reject["stream"].as_str().unwrap().to_owned();
        if !streams.contains_key(&stream) {
            streams.insert(stream.clone(), rig.partitions(&stream).await);
        }
        let place = |name: &str| reject[name].as_u64().unwrap_or_else(|| panic!("no {name} in {reject}")) as usize;
        assert_eq!(streams[&stream][place("partition")][place("offset")], record, "`{node}` rejected {reject}");
        let name = if record["id"].is_null() { &record } else { &record["id"] };
        found.push(format!("{stream} {name}"));
    }
    let expected: Vec<_> = late.iter().map(|(stream, id)| format!("{stream} {id}")).collect();
    assert_none(&format!("rejects of `{node}`"), &lacking(&expected, &found), &lacking(&found, &expected));
}

fn expected(answer: &Answer) -> Vec<String> {
    answer.rows.iter().map(|row| canonical(&row.value)).collect()
}

async fn results(rig: &Rig, node: &str, answer: &Answer) -> Vec<String> {
    let Some(key) = answer.newest_by else { return rig.read(node).await.iter().map(canonical).collect() };
    let key = |row: &Value| key.iter().map(|column| row[column].to_string()).collect::<Vec<_>>();
    let mut newest = BTreeMap::new();
    // Taken in each partition apart, so that a key that strays into two with no rescale shows as an extra row.
    for partitions in rig.generations(node).await {
        let of_partition =
            |rows: &Vec<Value>| rows.iter().map(|it| (key(it), canonical(it))).collect::<BTreeMap<_, _>>();
        newest.extend(group_by(partitions.iter().flat_map(of_partition), |(key, _)| key.clone()));
    }
    newest.into_values().flatten().map(|(_, row)| row).collect()
}

/// What `these` have more often than `those`.
fn lacking(these: &[String], those: &[String]) -> Vec<String> {
    let mut surplus = BTreeMap::<&String, isize>::new();
    these.iter().for_each(|row| *surplus.entry(row).or_default() += 1);
    those.iter().for_each(|row| *surplus.entry(row).or_default() -= 1);
    surplus.into_iter().flat_map(|(row, count)| (0..count).map(|_| row.clone())).collect()
}

fn assert_none(what: &str, missing: &[String], unexpected: &[String]) {
    let list = |rows: &[String]| rows.iter().take(SHOWN).fold(rows.len().to_string(), |all, row| all + "\n  " + row);
    assert!(
        missing.is_empty() && unexpected.is_empty(),
        "the {what} differ from the model's\nmissing: {}\nunexpected: {}",
        list(missing),
        list(unexpected)
    );
}
