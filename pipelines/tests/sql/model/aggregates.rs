//! Aggregates, each in SQL and as a loop.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Record;

#[derive(Clone, Copy)]
struct Aggregate {
    name: &'static str,
    sql: &'static str,
    of: fn(&[Record]) -> Value,
}

const ALL: [Aggregate; 8] = [
    Aggregate { name: "n", sql: "count(*)", of: |records| json!(records.len()) },
    Aggregate { name: "known", sql: "count(v)", of: |records| json!(values(records).count()) },
    Aggregate { name: "total", sql: "sum(v)", of: |records| json!(sum(values(records))) },
    Aggregate { name: "lowest", sql: "min(v)", of: |records| json!(values(records).min()) },
    Aggregate { name: "last_key", sql: "max(k)", of: |records| json!(records.iter().flat_map(|it| &it.k).max()) },
    Aggregate {
        name: "mean",
        sql: "avg(v)",
        of: |records| json!(sum(values(records)).map(|sum| sum as f64 / values(records).count() as f64)),
    },
    Aggregate {
        name: "part",
        sql: "sum(v) FILTER (WHERE g = 0)",
        of: |records| json!(sum(records.iter().filter(|it| it.g == 0).filter_map(|it| it.v))),
    },
    Aggregate {
        name: "kinds",
        sql: "count(DISTINCT v)",
        of: |records| json!(values(records).collect::<BTreeSet<_>>().len()),
    },
];

/// The aggregates of one query; at least one.
pub struct Aggregates(Vec<Aggregate>);

impl Aggregates {
    pub fn any(rng: &mut Rng) -> Self {
        Self::among(rng, ALL.to_vec())
    }

    /// Those whose state does not grow with the records.
    pub fn bounded(rng: &mut Rng) -> Self {
        Self::among(rng, ALL.into_iter().filter(|it| !it.sql.contains("DISTINCT")).collect())
    }

    fn among(rng: &mut Rng, mut all: Vec<Aggregate>) -> Self {
        rng.shuffle(&mut all);
        all.truncate(rng.usize(1..=all.len()));
        Self(all)
    }

    pub fn sql(&self) -> String {
        self.0.iter().map(|it| format!("{} AS {}", it.sql, it.name)).collect::<Vec<_>>().join(", ")
    }

    pub fn of(&self, records: &[Record]) -> Value {
        self.0.iter().map(|it| (it.name, (it.of)(records))).collect()
    }
}

fn values(records: &[Record]) -> impl Iterator<Item = i64> {
    records.iter().filter_map(|record| record.v)
}

/// Null if there is nothing to add.
fn sum(values: impl Iterator<Item = i64>) -> Option<i64> {
    values.reduce(|a, b| a + b)
}
