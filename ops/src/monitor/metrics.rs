//! The metrics of whole pipelines, and those that every process has. Pure, but for the process's memory.

use prometheus::proto::MetricFamily;
use stylus::log::Expiry;
use stylus::metrics::{Labels, Sheet};
use stylus_client::protocol::{GroupLag, PartitionId};
use stylus_client::vitals::Usage;

use super::pulse;
use super::shards::{ShardStatus, State, Survey};

const RESTARTS: &str = "stylus_restarts_total";

/// What a process has counted itself, in its `own` registry. With a `survey`, without the shards that are no more.
pub(super) fn of_process(sheet: &mut Sheet, own: Vec<MetricFamily>, survey: Option<&Survey>) {
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    sheet.gauge("build_info", "1 on every process, with its release as a label.", &version, 1.0);
    let memory = pulse::resident_bytes().map(|bytes| bytes as f64);
    sheet.gauge("process_memory_bytes", "The resident memory of the process that was scraped.", &[], memory);
    let exists = |labels: &Labels<'_>| {
        let is_it = |it: &ShardStatus| {
            labels.contains(&("node", it.node.as_str())) && labels.contains(&("shard", it.shard.to_string().as_str()))
        };
        let is_of_shard = labels.iter().any(|(name, value)| *name == "shard" && !value.is_empty());
        !is_of_shard || survey.is_none_or(|survey| survey.shards.iter().any(is_it))
    };
    let is_supervisor = own.iter().any(|family| family.name() == RESTARTS);
    sheet.extend(own, exists);
    for shard in survey.iter().flat_map(|survey| &survey.shards).filter(|_| !is_supervisor) {
        let number = shard.shard.to_string();
        let help = "Starts of a shard after its first, counted by its epochs.";
        sheet.counter("restarts_total", help, &labels(shard, &number), shard.epoch.0.saturating_sub(1));
    }
}

pub(super) fn of_shards(sheet: &mut Sheet, Survey { shards, expiries }: &Survey) {
    for Expiry { reader, of, used } in expiries {
        let number = reader.journal.partition.to_string();
        let labels = [("pipeline", reader.pipeline.as_str()), ("node", &reader.node), ("shard", &number)];
        // Kafka waits for nobody, so its retention is a hard cap.
        retention(sheet, &labels, of, *used, Some(*used));
    }
    shards.iter().for_each(|shard| of_shard(sheet, shard));
}

fn of_shard(sheet: &mut Sheet, shard: &ShardStatus) {
    let number = shard.shard.to_string();
    let labels = &labels(shard, &number);
    for lag in &shard.lags {
        let partition = lag.of.partition.to_string();
        let labels = &[&labels[..], &[("stream", lag.of.stream.as_str()), ("partition", partition.as_str())]].concat();
        sheet.gauge("lag_records", "Records that the shard has not committed a step for.", labels, lag.records as f64);
        sheet.gauge("lag_seconds", "Time since the oldest of those was appended.", labels, lag.age.as_secs_f64());
    }
    shard.holds.iter().for_each(|hold| retention(sheet, labels, &hold.of, hold.used(), hold.cap_used()));
    sheet.journal(labels, shard.step, &shard.rejects);
    sheet.running(labels, shard.state == State::Running);
    shard.figures.iter().for_each(|figures| figures.report(sheet, labels));
    let mut gauge = |name, help, value: Option<f64>| sheet.gauge(name, help, labels, value);
    let help = "Repeated steps whose output was not the committed one.";
    gauge("differing_steps", help, Some(shard.differing_steps as f64));
    let help = "The event time that the shard has reached, since 1970.";
    gauge("watermark_seconds", help, shard.watermark.map(|time| time.0 as f64 / 1e6));
    gauge("watermark_delay_seconds", "How far the watermark is behind the clock.", shard.watermark_delay_seconds);
    gauge("checkpoint_age_seconds", "Time since the newest local checkpoint.", shard.checkpoint_age_seconds);
    gauge("upload_age_seconds", "Time since the newest upload.", shard.upload_age_seconds);
}

fn labels<'a>(shard: &'a ShardStatus, number: &'a str) -> [(&'a str, &'a str); 3] {
    [("pipeline", &shard.pipeline), ("node", &shard.node), ("shard", number)]
}

fn retention(sheet: &mut Sheet, labels: &Labels<'_>, of: &PartitionId, used: f64, cap_used: Option<f64>) {
    let partition = of.partition.to_string();
    let labels = &[labels, &[("stream", of.stream.as_str()), ("partition", partition.as_str())]].concat();
    let help = "The share of retention used by the oldest record that the uploaded checkpoint needs.";
    sheet.gauge("retention_used_ratio", help, labels, used);
    let help = "The same share, of the limit at which that record is deleted although it is needed.";
    sheet.gauge("retention_cap_used_ratio", help, labels, cap_used);
}

/// With `only`, just the streams that those shards read or write.
pub(super) fn of_log(sheet: &mut Sheet, usage: &Usage, only: Option<&[ShardStatus]>) {
    sheet.disk(&[], usage.disk);
    for stream in &usage.streams {
        if only.is_none_or(|shards| shards.iter().any(|shard| shard.touches(&stream.name))) {
            let labels = &[("stream", stream.name.as_str())];
            sheet.counter("stream_records_total", "Records appended to the stream.", labels, stream.records);
            sheet.gauge("stream_bytes", "The size of the stream on the broker's disk.", labels, stream.bytes as f64);
        }
    }
}

pub(super) fn of_groups(sheet: &mut Sheet, lags: &[GroupLag]) {
    for GroupLag { group, lag } in lags {
        let partition = lag.of.partition.to_string();
        let labels =
            &[("group", group.as_str()), ("stream", lag.of.stream.as_str()), ("partition", partition.as_str())];
        let help = "Records after the consumer group's committed offset.";
        sheet.gauge("group_lag_records", help, labels, lag.records as f64);
        sheet.gauge("group_lag_seconds", "Time since the oldest of those was appended.", labels, lag.age.as_secs_f64());
    }
}
