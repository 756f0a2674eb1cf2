//! How far a pipeline's nodes are behind, from `stylus status --json`.

use anyhow::{Context, Result};
use serde_json::Value;

pub(super) struct Status {
    shards: Vec<Value>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    pub(super) records: u64,
    pub(super) seconds: f64,
}

impl Status {
    pub(super) fn parse(json: &str) -> Result<Self> {
        let status: Value = serde_json::from_str(json)?;
        let shards = status["nodes"].as_array().with_context(|| format!("the status lists no nodes: {json}"))?;
        Ok(Self { shards: shards.clone() })
    }

    /// The records waiting for any shard, and the longest wait.
    pub(super) fn lag(&self) -> Lag {
        self.shards.iter().fold(Lag::default(), |lag, shard| Lag {
            records: lag.records + shard["lag_records"].as_u64().unwrap_or_default(),
            seconds: lag.seconds.max(shard["lag_seconds"].as_f64().unwrap_or_default()),
        })
    }

    /// The last step that a shard committed.
    pub(super) fn step(&self, node: &str, shard: u32) -> Option<u64> {
        self.shards.iter().find(|found| found["node"] == node && found["shard"] == shard)?["step"].as_u64()
    }
}
