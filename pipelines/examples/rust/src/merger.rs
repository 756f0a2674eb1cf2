//! A stateful processor with two inputs and two outputs: joins each search query to its clicks.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stylus_typed::{List, Out, Result, State, Stateful, Time, Value};

use crate::rates::Search;

const QUERY: Value<Query> = Value::new("query");
const CLICKS: List<Click> = List::new("clicks");
/// A timer fires before the records of its own time, so it is set this much after the last that it waits for.
const TICK: Duration = Duration::from_micros(1);

#[derive(Deserialize)]
pub(crate) struct Merger {
    /// How long after its query a click still counts.
    #[serde(deserialize_with = "stylus_typed::span")]
    reach: Duration,
}

/// In the order of the node's `inputs`.
#[derive(Deserialize)]
pub(crate) enum Logged {
    Query(Query),
    Click(Click),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Query {
    ts: Time,
    id: i64,
    market: String,
    query: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Click {
    ts: Time,
    query_id: i64,
    position: i64,
}

#[derive(Serialize)]
pub(crate) struct Merged {
    #[serde(flatten)]
    query: Query,
    clicked_at: Option<Time>,
    position: Option<i64>,
}

fn merged(query: &Query, click: Option<&Click>) -> Merged {
    Merged { query: query.clone(), clicked_at: click.map(|it| it.ts), position: click.map(|it| it.position) }
}

impl Stateful for Merger {
    type Input = Logged;
    type Key = i64;
    type Output = Merged;

    fn key(&self, logged: &Logged) -> i64 {
        match logged {
            Logged::Query(query) => query.id,
            Logged::Click(click) => click.query_id,
        }
    }

    /// Records come in the order of their times, so a click comes before its query only if they tie.
    fn process(&self, logged: Logged, state: &mut State<'_>, out: &mut Out<'_, Merged>) -> Result {
        match logged {
            Logged::Query(query) => {
                CLICKS.items(state)?.iter().try_for_each(|click| out.emit(merged(&query, Some(click))))?;
                state.cancel_timer(query.ts + TICK);
                state.set_timer(query.ts + self.reach + TICK)?;
                QUERY.set(state, &query)
            }
            Logged::Click(click) => {
                match QUERY.get(state)? {
                    Some(query) => out.emit(merged(&query, Some(&click)))?,
                    None => state.set_timer(click.ts + TICK)?,
                }
                CLICKS.push(state, &click)
            }
        }
    }

    fn on_timer(&self, _: i64, state: &mut State<'_>, out: &mut Out<'_, Merged>) -> Result {
        if let Some(query) = QUERY.get(state)? {
            let clicks = CLICKS.items(state)?.len() as u64;
            if clicks == 0 {
                out.emit(merged(&query, None))?;
            }
            out.emit_to("searches", Search { ts: query.ts, market: query.market, clicks })?;
        }
        state.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stylus_typed::Harness;

    use super::*;

    #[test]
    fn a_click_counts_from_the_time_of_its_query_to_the_end_of_its_reach() -> Result {
        let (reach, start) = (Duration::from_secs(60), "2025-03-01T10:00:00Z".parse::<Time>()?);
        let mut node = Harness::stateful(Merger { reach }).with_output("searches");
        for (ts, position) in [(start - TICK, 1), (start, 2), (start + reach, 3), (start + reach + TICK, 4)] {
            node.push_to(1, ts, Click { ts, query_id: 7, position })?;
        }
        node.push(start, Query { ts: start, id: 7, market: "en-GB".into(), query: "tea".into() })?;
        node.drain()?;

        assert_eq!(node.results().iter().map(|row| row["position"].clone()).collect::<Vec<_>>(), [2, 3]);
        assert_eq!(node.results_of("searches"), [json!({ "ts": start, "market": "en-GB", "clicks": 2 })]);
        node.check_determinism()
    }
}
