//! `stylus state`.

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use stylus::processor::Held;
use stylus::shard::{Point, Replay};

use super::past::{self, Lines, point};
use crate::project::Project;

#[derive(Args)]
pub(crate) struct Options {
    /// The node's name in the pipeline file
    node: String,
    /// Only this key: its value, the values of its parts with commas between, or any one of them
    #[arg(allow_negative_numbers = true)]
    key: Option<String>,
    /// As it was just before this: the time of a step in ISO 8601, or an offset in each partition of the output
    #[arg(long, value_name = "TIME|OFFSET", default_value = "end", value_parser = point)]
    at: Point,
}

#[derive(Serialize)]
struct Line {
    shard: u32,
    #[serde(flatten)]
    held: Held,
}

pub(crate) async fn run(project: &Project, options: Options) -> anyhow::Result<()> {
    let planned = past::node(project, &options.node)?;
    if planned.node.layout.is_empty() {
        tracing::info!("node `{}` is stateless", options.node);
        return Ok(());
    }
    let mut is_empty = true;
    let show = async |replay: Replay<'_>, lines: &mut Lines| {
        let mut see = |shard, held: Held| {
            if options.key.as_ref().is_some_and(|wanted| !names(wanted, &held.key)) {
                return Ok(());
            }
            is_empty = false;
            // Keys and aggregates are named by their expressions, which may quote a secret.
            let line = serde_json::to_string(&Line { shard, held }).unwrap_or_default();
            lines.print("", stylus::secrets::redact(&line).as_bytes())
        };
        replay.state(options.at, &mut see).await
    };
    past::privately(project, planned, show).await?;
    if is_empty {
        let whose = options.key.map(|key| format!(" for the key `{key}`")).unwrap_or_default();
        tracing::info!("node `{}` holds nothing{whose}", options.node);
    }
    Ok(())
}

/// Whether `wanted` is the key as JSON, one of its parts, or several of them in any order with commas between.
fn names(wanted: &str, key: &Value) -> bool {
    let text = |part: &Value| part.as_str().map_or_else(|| part.to_string(), str::to_owned);
    let mut parts: Vec<_> = match key {
        Value::Object(fields) => fields.values().map(text).collect(),
        Value::Array(items) => items.iter().map(text).collect(),
        plain => vec![text(plain)],
    };
    parts.iter().any(|part| part == wanted)
        || wanted
            .split(',')
            .all(|it| parts.iter().position(|part| part == it).map(|at| parts.swap_remove(at)).is_some())
        || serde_json::from_str::<Value>(wanted).is_ok_and(|json| json == *key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_named_by_its_parts_or_as_json() {
        let key = json!({ "page": 7, "tag": "a,b", "topic": "news" });
        for wanted in ["7", "a,b", "news,7", r#"{"topic":"news","page":7,"tag":"a,b"}"#] {
            assert!(names(wanted, &key), "{wanted}");
        }
        assert!(["new", "7,7", "news,8", ""].iter().all(|wanted| !names(wanted, &key)));
        assert!(names("tea", &json!("tea")) && names("tea", &json!(["tea", 1])));
    }
}
