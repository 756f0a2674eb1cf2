//! What each stream must hold after a drain, worked out naively from the source.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde_json::Value;

use super::compare::compare;
use super::ledger::History;
use super::{Finding, Kind};
use crate::pipeline::{GAP_MILLIS, Grouping, LATENESS_MILLIS, LEAST_CENTS, ROLL_UP_MILLIS, Shape, WINDOW_MILLIS};

/// The start of a window, or 0 for a running total; the item; its orders; their cents.
type Total = [i64; 4];
const TOTAL: [&str; 4] = ["window_start", "item", "orders", "cents"];

#[derive(Clone, Copy)]
struct Order {
    id: i64,
    ts: i64,
    item: i64,
    /// None if malformed.
    cents: Option<i64>,
    /// Of its partition, before it.
    watermark: i64,
}

pub fn results(shape: Shape, history: &History) -> Result<(), Finding> {
    let seen = &history.seen;
    compare("orders", &history.acknowledged.values().cloned().collect::<Vec<_>>(), &seen["orders"])?;
    let orders: Vec<_> = seen["orders"].iter().map(|records| parse(records)).collect();
    let check_rejects = |stream: &str, ids: Vec<Vec<i64>>| {
        compare(
            stream,
            &ids,
            &each(&seen[stream], |reject| number(&json(json(reject)["record"].as_str().unwrap()), "id")),
        )
    };

    let kept = only(&orders, |order| order.cents >= Some(LEAST_CENTS));
    let expected = each(&kept, |order| [order.id, order.ts, order.item, order.cents.unwrap()]);
    compare("kept", &expected, &rows(&seen["kept"], ["id", "ts", "item", "cents"]))?;
    check_rejects("kept.rejects", each(&only(&orders, |order| order.cents.is_none()), |order| order.id))?;

    let is_late = |order: &Order| match shape.grouping {
        Grouping::Windows => floor(order.ts, WINDOW_MILLIS) + WINDOW_MILLIS <= order.watermark,
        Grouping::Sessions => order.ts < order.watermark,
        Grouping::Running => false,
    };
    check_rejects("totals.rejects", each(&only(&kept, is_late), |order| order.id))?;
    check_rejects("last.rejects", Vec::new())?;
    let counted = only(&kept, |order| !is_late(order)).concat();
    let (totals, last) = (rows(&seen["totals"], TOTAL), rows(&seen["last"], TOTAL));
    let windows = |size| group(&counted, |order| floor(order.ts, size));
    match shape.grouping {
        Grouping::Windows => {
            compare("totals", &windows(WINDOW_MILLIS), &totals)?;
            return compare("last", &windows(ROLL_UP_MILLIS), &last);
        }
        Grouping::Sessions => compare("totals", &group(&counted, |order| session_start(order, &counted)), &totals)?,
        Grouping::Running => compare("totals", &group(&counted, |_| 0), &newest(&totals)?)?,
    }
    compare("last", &totals, &last)
}

fn parse(records: &[String]) -> Vec<Order> {
    let mut watermark = i64::MIN;
    let order = |record: &String| {
        let record = json(record);
        let [id, ts, item] = ["id", "ts", "item"].map(|name| number(&record, name));
        let order = Order { id, ts, item, cents: record["cents"].as_i64(), watermark };
        watermark = watermark.max(ts - LATENESS_MILLIS);
        order
    };
    records.iter().map(order).collect()
}

/// For each item, its totals in the order of their windows.
fn group(orders: &[Order], window: impl Fn(&Order) -> i64) -> Vec<Vec<Total>> {
    let mut items = BTreeMap::<_, BTreeMap<_, Total>>::new();
    for order in orders {
        let start = window(order);
        let total = items.entry(order.item).or_default().entry(start).or_insert([start, order.item, 0, 0]);
        total[2] += 1;
        total[3] += order.cents.unwrap();
    }
    items.into_values().map(|totals| totals.into_values().collect()).collect()
}

fn session_start(order: &Order, all: &[Order]) -> i64 {
    let earlier = all.iter().find(|it| it.item == order.item && it.ts < order.ts && order.ts - it.ts < GAP_MILLIS);
    earlier.map_or(order.ts, |earlier| session_start(earlier, all))
}

/// Each item's last running total. Those before it depend on timing, but each must count more than the one before.
fn newest(partitions: &[Vec<Total>]) -> Result<Vec<Vec<Total>>, Finding> {
    let of_partition = |totals: &Vec<Total>| {
        let mut newest = BTreeMap::new();
        for total in totals {
            if let Some(before) = newest.insert(total[1], *total).filter(|before| before[2] >= total[2]) {
                let kind = if before == *total { Kind::Duplicated } else { Kind::Reordered };
                return Err(kind.because(format!("totals: {total:?} follows {before:?}")));
            }
        }
        Ok(newest.into_values().collect())
    };
    partitions.iter().map(of_partition).collect()
}

fn floor(time: i64, size: i64) -> i64 {
    time - time % size
}

fn each<T, U>(partitions: &[Vec<T>], map: impl Fn(&T) -> U) -> Vec<Vec<U>> {
    partitions.iter().map(|partition| partition.iter().map(&map).collect()).collect()
}

fn only(partitions: &[Vec<Order>], is_kept: impl Fn(&Order) -> bool) -> Vec<Vec<Order>> {
    partitions.iter().map(|orders| orders.iter().copied().filter(&is_kept).collect()).collect()
}

fn rows(partitions: &[Vec<String>], columns: [&str; 4]) -> Vec<Vec<[i64; 4]>> {
    each(partitions, |record| {
        let record = json(record);
        columns.map(|name| number(&record, name))
    })
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{text} is not JSON: {error}"))
}

/// A time is in milliseconds, and a column that is absent is 0.
fn number(record: &Value, name: &str) -> i64 {
    match &record[name] {
        Value::String(time) => DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis(),
        value => value.as_i64().unwrap_or(0),
    }
}
