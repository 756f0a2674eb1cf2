//! The metrics of whole pipelines. They are built anew for each scrape, so a series that no longer
//! applies is gone.

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry};
use stylus::log::Expiry;
use stylus::reject::Reason;
use stylus_client::protocol::GroupLag;

use super::shards::Survey;

pub(super) fn of(Survey { shards, expiries }: &Survey) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, more: &[&str]| {
        let labels = [&["pipeline", "node", "shard"], more].concat();
        let gauge = GaugeVec::new(Opts::new(format!("stylus_{name}"), help), &labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let lag_records =
        gauge("lag_records", "Records that the shard has not committed a step for.", &["stream", "partition"])?;
    let lag_seconds = gauge("lag_seconds", "Time since the oldest of those was appended.", &["stream", "partition"])?;
    let step = gauge("step", "The last step committed.", &[])?;
    let watermark = gauge("watermark_seconds", "The event time that the shard has reached, since 1970.", &[])?;
    let rejects = gauge("rejects", "Records set aside since the node was first started.", &["reason"])?;
    let differing = gauge("differing_steps", "Repeated steps whose output was not the committed one.", &[])?;
    let checkpoint_age = gauge("checkpoint_age_seconds", "Time since the newest local checkpoint.", &[])?;
    let upload_age = gauge("upload_age_seconds", "Time since the newest upload.", &[])?;
    let retention_used = gauge(
        "retention_used_ratio",
        "On Kafka, the share of retention used by the oldest record that the uploaded checkpoint needs.",
        &["stream", "partition"],
    )?;
    for Expiry { reader, of, used } in expiries {
        let (shard, partition) = (reader.journal.partition.to_string(), of.partition.to_string());
        retention_used.with_label_values(&[&reader.pipeline, &reader.node, &shard, &of.stream, &partition]).set(*used);
    }
    for shard in shards {
        let number = shard.shard.to_string();
        let set = |gauge: &GaugeVec, more: &[&str], value: Option<f64>| {
            let labels = [&[shard.pipeline.as_str(), &shard.node, &number], more].concat();
            value.into_iter().for_each(|value| gauge.with_label_values(&labels).set(value));
        };
        for lag in &shard.lags {
            let partition = lag.of.partition.to_string();
            set(&lag_records, &[&lag.of.stream, &partition], Some(lag.records as f64));
            set(&lag_seconds, &[&lag.of.stream, &partition], Some(lag.age.as_secs_f64()));
        }
        for reason in Reason::ALL {
            set(&rejects, &[reason.name()], Some(shard.rejects.get(reason) as f64));
        }
        set(&step, &[], Some(shard.step as f64));
        set(&differing, &[], Some(shard.differing_steps as f64));
        set(&watermark, &[], shard.watermark.map(|time| time.0 as f64 / 1e6));
        set(&checkpoint_age, &[], shard.checkpoint_age_seconds);
        set(&upload_age, &[], shard.upload_age_seconds);
    }
    Ok(registry.gather())
}

pub(super) fn of_groups(lags: &[GroupLag]) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str| {
        let gauge = GaugeVec::new(Opts::new(name, help), &["group", "stream", "partition"])?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let records = gauge("stylus_group_lag_records", "Records after the consumer group's committed offset.")?;
    let seconds = gauge("stylus_group_lag_seconds", "Time since the oldest of those was appended.")?;
    for GroupLag { group, lag } in lags {
        let labels = [group, &lag.of.stream, &lag.of.partition.to_string()];
        records.with_label_values(&labels).set(lag.records as f64);
        seconds.with_label_values(&labels).set(lag.age.as_secs_f64());
    }
    Ok(registry.gather())
}
