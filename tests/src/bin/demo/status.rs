//! How far a pipeline's nodes are behind, from `stylus status --json`.

use serde_json::Value;

use crate::Result;

pub struct Status {
    shards: Vec<Value>,
}

#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub records: u64,
    pub seconds: f64,
}

impl Status {
    pub fn parse(json: &str) -> Result<Self> {
        let status: Value = serde_json::from_str(json)?;
        let shards = status["nodes"].as_array().ok_or_else(|| format!("the status lists no nodes: {json}"))?;
        Ok(Self { shards: shards.clone() })
    }

    /// The records waiting for any shard, and the longest wait.
    pub fn lag(&self) -> Lag {
        self.shards.iter().fold(Lag::default(), |lag, shard| Lag {
            records: lag.records + shard["lag_records"].as_u64().unwrap_or_default(),
            seconds: lag.seconds.max(shard["lag_seconds"].as_f64().unwrap_or_default()),
        })
    }

    /// The last step that a shard committed.
    pub fn step(&self, node: &str, shard: u32) -> Option<u64> {
        self.shards.iter().find(|found| found["node"] == node && found["shard"] == shard)?["step"].as_u64()
    }
}
