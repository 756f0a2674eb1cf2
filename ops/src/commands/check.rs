//! `stylus check`: the file has been validated by loading it; this prints its graph.

use stylus::schema::Column;
use stylus::semantics::Semantics;

use crate::exit;
use crate::monitor::table::count;
use crate::project::Project;

pub(crate) fn run(project: &Project) -> anyhow::Result<()> {
    let pipeline = project.pipeline()?;
    project.store()?;
    let mut text = format!("pipeline {}\n", pipeline.file.name);
    for source in &pipeline.file.sources {
        let partitions = count(source.stored().partitions.into(), "partition");
        let key = source.key.as_ref().map(|key| format!(" by {key}")).unwrap_or_default();
        let at = source.spread.as_ref().map(|it| format!(" at {}", it.brokers.join(" and "))).unwrap_or_default();
        let watermark = match source.rules.confidence {
            Some(confidence) => format!("confidence {confidence}"),
            None => format!("lateness {}", humantime::format_duration(source.rules.lateness)),
        };
        let (kind, watermark) =
            if source.is_table { ("table", String::new()) } else { ("stream", format!(", {watermark}")) };
        text += &format!("\n{kind} {} ({partitions}{key}{at}{watermark})\n", source.name);
        text += &columns(&source.columns, source.time.as_slice());
    }
    for planned in &pipeline.nodes {
        let (name, reads, shards) =
            (&planned.node.name, planned.reads.join(", "), count(planned.node.shards.into(), "shard"));
        if let Some(sink) = planned.sink() {
            text += &format!("\nsink {name} <- {reads} ({shards})\n  {sink}\n");
            continue;
        }
        let state = if planned.node.layout.is_empty() { "stateless" } else { "stateful" };
        let at = planned.state.as_ref().map(|server| format!(", state at {server}")).unwrap_or_default();
        let semantics = match planned.node.semantics {
            exact if exact == Semantics::default() => String::new(),
            weaker => format!(", {} state, {} output", weaker.state().name(), weaker.output().name()),
        };
        text += &format!("\nnode {name} <- {reads} ({shards}, {state}{at}{semantics})\n");
        text += &columns(&planned.columns, &planned.times);
        for (name, output) in planned.other_outputs() {
            text += &format!("\noutput {name}\n{}", columns(&output.columns, &output.times));
        }
    }
    exit::print(&stylus::secrets::redact(&text))
}

fn columns(columns: &[Column], times: &[String]) -> String {
    let width = columns.iter().map(|column| column.name.chars().count()).max().unwrap_or(0);
    let line = |Column { name, kind, .. }: &Column| {
        format!("  {name:width$}  {kind}{}\n", if times.contains(name) { ", event time" } else { "" })
    };
    columns.iter().map(line).collect()
}
