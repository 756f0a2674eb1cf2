//! `now()` and `random()` give the same values when recovery repeats a step.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::file;
use crate::harness::rig::{self, Loss, Rig, Tuning};

async fn append(rig: &mut Rig, v: i64) {
    rig.append("events", 0, [json!({ "ts": "2024-03-01T10:00:00Z", "k": "tea", "v": v }).to_string()]).await;
    rig.settle().await;
}

async fn restart(rig: &mut Rig) {
    rig.crash(&("out".into(), 0), Loss::Disk).await;
    rig.settle().await;
}

/// The rig fails if a repeated step gives other output.
#[test]
fn values_differ_between_steps_and_not_between_repeats() {
    let sql = "SELECT now() AS at, random() AS r, uuid() AS u FROM events";
    let rows = rig::run(&file(sql, 1), Tuning::NO_CHECKPOINTS, async |rig| {
        for v in 0..3 {
            append(rig, v).await;
            restart(rig).await;
        }
        rig.read("out").await
    });
    assert_eq!(rows.len(), 3);
    for column in ["at", "r", "u"] {
        assert_eq!(rows.iter().map(|row| row[column].to_string()).collect::<BTreeSet<_>>().len(), 3, "{rows:?}");
    }
}

#[test]
fn state_that_was_built_from_them_is_rebuilt_the_same() {
    let sql = "SELECT k, count(*) AS n, min(now()) AS first_at, sum(random()) FILTER (WHERE v = 0) AS first_draw
               FROM events GROUP BY k";
    let rows = rig::run(&file(sql, 1), Tuning::NO_CHECKPOINTS, async |rig| {
        append(rig, 0).await;
        restart(rig).await;
        append(rig, 1).await;
        rig.read("out").await
    });
    let [before, after]: [Value; 2] = rows.try_into().unwrap();
    assert!(before["first_at"].is_string() && before["first_draw"].is_f64(), "{before}");
    assert_eq!(
        after,
        json!({ "k": "tea", "n": 2, "first_at": before["first_at"], "first_draw": before["first_draw"] })
    );
}
