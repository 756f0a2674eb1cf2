//! One trial of a property: a pipeline and its input.

use std::fmt::Write;

use fastrand::Rng;

use super::traffic::Traffic;
use crate::model::{Answer, Record, SECOND};

/// Gives the answers of nodes, by name, for a log that ends with a drain. Other nodes must reject nothing.
pub type Model = Box<dyn Fn(&[Record]) -> Vec<(&'static str, Answer)>>;

pub struct Case {
    pub traffic: Traffic,
    /// The records of the table `t`, all written before any shard starts.
    pub table: Vec<(u32, String)>,
    pub model: Model,
    nodes: String,
}

/// What a query reads in place of the source `a`.
#[derive(Clone, Copy)]
pub struct Input {
    pub name: &'static str,
}

pub const TABLE_PARTITIONS: u32 = 3;

impl Case {
    pub fn new(traffic: Traffic) -> Self {
        Self { traffic, table: Vec::new(), model: Box::new(|_| Vec::new()), nodes: String::new() }
    }

    /// On the source `a`, with one to three drains.
    pub fn with_drains(rng: &mut Rng) -> Self {
        Self::new(Traffic { rounds: rng.usize(1..=3), ..Traffic::new(rng, &["a"]) })
    }

    /// Adds a node with any number of shards.
    pub fn node(&mut self, rng: &mut Rng, name: &str, sql: &str) {
        writeln!(self.nodes, "[nodes.{name}]\nshards = {}\nsql = \"\"\"{sql}\"\"\"", rng.u32(1..=3)).unwrap();
    }

    /// The same, for one that is not SQL.
    pub fn processor(&mut self, rng: &mut Rng, name: &str, keys: &str) {
        writeln!(self.nodes, "[nodes.{name}]\nshards = {}\n{keys}", rng.u32(1..=3)).unwrap();
    }

    /// Sets the `ttl` of the node added last.
    pub fn ttl(&mut self, ttl: i64) {
        writeln!(self.nodes, "ttl = \"{}s\"", ttl / SECOND).unwrap();
    }

    /// Sometimes puts a filter after `a`, which must not change how the records that pass it are judged.
    pub fn input(&mut self, rng: &mut Rng) -> Input {
        if rng.u8(..4) > 0 {
            return Input { name: "a" };
        }
        self.node(rng, "kept", "SELECT id, ts, k, g, v FROM a WHERE id % 4 <> 0");
        Input { name: "kept" }
    }

    pub fn expect(self, model: impl Fn(&[Record]) -> Vec<(&'static str, Answer)> + 'static) -> Self {
        Self { model: Box::new(model), ..self }
    }

    /// The pipeline file. No partition goes idle, as that would make the answer depend on timing.
    pub fn file(&self) -> String {
        let mut file = String::from("name = \"test\"\n");
        for source in &self.traffic.sources {
            let (name, partitions, lateness) = (source.name, source.partitions, source.lateness / SECOND);
            writeln!(
                file,
                r#"[streams.{name}]
partitions = {partitions}
time = "ts"
lateness = "{lateness}s"
idle = "30d"
columns = {{ id = "int", ts = "timestamp", k = "text", g = "int", v = "int" }}"#
            )
            .unwrap();
        }
        if !self.table.is_empty() {
            let columns = r#"columns = { k = "text", label = "text", w = "int" }"#;
            writeln!(file, "[tables.t]\npartitions = {TABLE_PARTITIONS}\nkey = \"k\"\n{columns}").unwrap();
        }
        file + &self.nodes
    }
}

impl Input {
    pub fn records(self, log: &[Record]) -> Vec<Record> {
        let kept = log.iter().filter(|record| self.name == "a" || record.id % 4 != 0);
        kept.map(|record| Record { stream: self.name, ..record.clone() }).collect()
    }
}

/// A span of whole seconds, in SQL.
pub fn interval(span: i64) -> String {
    format!("INTERVAL '{}' SECOND", span / SECOND)
}
