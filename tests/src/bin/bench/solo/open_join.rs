//! A left join whose open rows far outweigh its memory.
//!
//! Orders and payments share one partition. So every order is taken in before the first payment, and none can
//! expire before the last event, however the node paces its reading.

use std::io::{self, Write};

use super::{Bench, MINUTE_MS, START_MS, Solo, ensure_count};
use crate::{Result, report};

pub const SOLO: Solo = Solo { name: "open-join", run };

const FULL_ORDERS: u64 = 10_000_000;
const MEMORY_MIB: u32 = 512;
/// A prime above any number of orders, so that its multiples visit each order once, far from the last.
const STRIDE: u128 = (1 << 61) - 1;

fn pipeline() -> String {
    format!(
        r#"name = "open_join"

[streams.events]
time = "ts"
columns = {{ ts = "timestamp", kind = "text", id = "text", cents = "int" }}

[nodes.results]
memory = "{MEMORY_MIB}MiB"
sql = """
SELECT o.ts, o.id, o.cents, p.cents AS paid
FROM (SELECT ts, id, cents FROM events WHERE kind = 'order') o
LEFT JOIN (SELECT ts, id, cents FROM events WHERE kind = 'payment') p
  ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' HOUR
"""
"#
    )
}

fn run(bench: &Bench<'_>) -> Result<()> {
    let orders = bench.options.events.unwrap_or(FULL_ORDERS);
    let payments = orders / 2;
    println!("{}: a left join holds {orders} orders open, then {payments} are paid and the rest expire", SOLO.name);
    bench.load(&pipeline(), |out| generate(orders, payments, out))?;
    // One run, as it takes minutes and is about memory.
    let series = bench.measure("Stylus", &pipeline(), 1, || check(bench, orders, payments))?;
    println!("It gave {payments} rows with a match and {} with none.\n", orders - payments);

    let peaks = series.runs.iter().flat_map(|usage| &usage.memory.processes).filter(|peak| peak.role == "node");
    let mib = peaks.map(|peak| peak.mib).reduce(f64::max).ok_or("the node ended before its memory was sampled")?;
    report::table(&[series], orders + payments);
    let verdict = report::judge(orders == FULL_ORDERS, mib < f64::from(MEMORY_MIB));
    println!("\nMemory: the node had {mib:.0} MiB at worst; target under {MEMORY_MIB}: {verdict}");
    Ok(())
}

/// An order's `cents` is its number, which lets the answer be checked row by row.
fn generate(orders: u64, payments: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut event = |ms: u64, kind: &str, order: u64| {
        // Scrambled, as keys in order would flatter RocksDB.
        let (ts, id) = (START_MS + ms, order.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        writeln!(out, r#"{{"ts":{ts},"kind":"{kind}","id":"{id:016x}","cents":{order}}}"#)
    };
    for order in 0..orders {
        event(order * 10 * MINUTE_MS / orders, "order", order)?;
    }
    for index in 0..payments {
        let order = (u128::from(index) * STRIDE % u128::from(orders)) as u64;
        event(30 * MINUTE_MS + index * 10 * MINUTE_MS / payments, "payment", order)?;
    }
    // It pays for nothing, and moves the watermark past every order's hour.
    event(180 * MINUTE_MS, "payment", orders)
}

fn check(bench: &Bench<'_>, orders: u64, payments: u64) -> Result<()> {
    let mut seen = vec![false; usize::try_from(orders)?];
    let (mut matched, mut unmatched, mut wrong) = (0, 0, 0);
    bench.results(|row| {
        let order = row["cents"].as_u64().and_then(|order| seen.get_mut(order as usize));
        let is_first = order.is_some_and(|seen| !std::mem::replace(seen, true));
        match &row["paid"] {
            paid if is_first && paid.is_null() => unmatched += 1,
            paid if is_first && *paid == row["cents"] => matched += 1,
            _ => wrong += 1,
        }
    })?;
    ensure_count("wrong or repeated rows", wrong, 0)?;
    ensure_count("rows with a match", matched, payments)?;
    ensure_count("rows with no match", unmatched, orders - payments)
}
