//! The pipelines that a seed can draw: `orders` -> `kept` (no state) -> `totals` (keyed) -> `last`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use stylus_pipelines::Pipeline;
use stylus_pipelines::file::File;

use crate::world::World;

pub const LATENESS_MILLIS: i64 = 100;
pub const WINDOW_MILLIS: i64 = 300;
pub const ROLL_UP_MILLIS: i64 = 900;
pub const GAP_MILLIS: i64 = 200;
/// `kept` drops the orders of fewer cents.
pub const LEAST_CENTS: i64 = 100;

/// How `totals` groups the orders of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grouping {
    /// `last` then totals them in longer windows. Otherwise it copies them.
    Windows,
    Sessions,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub partitions: u32,
    pub grouping: Grouping,
    kept_shards: u32,
    totals_shards: u32,
    /// Retention is so short that only readers' holds keep what they need.
    trims: bool,
}

impl Shape {
    pub fn draw(world: &World) -> Self {
        Self {
            partitions: world.pick(&[1, 2, 3]),
            grouping: world.pick(&[Grouping::Windows, Grouping::Sessions, Grouping::Running]),
            kept_shards: world.pick(&[1, 1, 2]),
            totals_shards: world.pick(&[1, 1, 1, 2, 2, 3]),
            trims: world.pick(&[false, true]),
        }
    }

    /// Each shape is planned once for all seeds.
    pub fn plan(self) -> Arc<Pipeline> {
        static PLANS: Mutex<BTreeMap<Shape, Arc<Pipeline>>> = Mutex::new(BTreeMap::new());
        let plan = || Pipeline::plan(File::parse(Path::new("pipeline.toml"), self.text(), &|_| None)?);
        PLANS.lock().entry(self).or_insert_with(|| Arc::new(plan().unwrap_or_else(|error| panic!("{error}")))).clone()
    }

    fn text(self) -> String {
        let Self { partitions, grouping, kept_shards, totals_shards, trims } = self;
        let retention = if trims { "200ms" } else { "forever" };
        let windowed = |function, millis| {
            format!(
                "SELECT window_start, item, count(*) AS orders, sum(cents) AS cents \
                 FROM {function}(kept, ts, INTERVAL '{millis} milliseconds') GROUP BY window_start, item"
            )
        };
        let totals = match grouping {
            Grouping::Windows => windowed("TUMBLE", WINDOW_MILLIS),
            Grouping::Sessions => windowed("SESSION", GAP_MILLIS),
            Grouping::Running => "SELECT item, count(*) AS orders, sum(cents) AS cents FROM kept GROUP BY item".into(),
        };
        let last = match grouping {
            Grouping::Windows => format!(
                "SELECT window_start, item, sum(orders) AS orders, sum(cents) AS cents \
                 FROM TUMBLE(totals, window_start, INTERVAL '{ROLL_UP_MILLIS} milliseconds') GROUP BY window_start, item"
            ),
            Grouping::Sessions | Grouping::Running => "SELECT * FROM totals".into(),
        };
        // No partition goes idle, since timing would then decide which records are late.
        format!(
            r#"
            name = "shop"

            [streams.orders]
            partitions = {partitions}
            time = "ts"
            lateness = "{LATENESS_MILLIS}ms"
            idle = "1d"
            retention = "{retention}"
            columns = {{ id = "int", ts = "timestamp", item = "int", cents = "int" }}

            [nodes.kept]
            shards = {kept_shards}
            retention = "{retention}"
            sql = "SELECT id, ts, item, cents FROM orders WHERE cents >= {LEAST_CENTS}"

            [nodes.totals]
            shards = {totals_shards}
            retention = "{retention}"
            sql = "{totals}"

            [nodes.last]
            retention = "{retention}"
            sql = "{last}"
            "#
        )
    }
}
