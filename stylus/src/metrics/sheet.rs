//! The series of one scrape.

use std::collections::BTreeMap;

use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

/// The names and values of a series' labels.
pub type Labels<'a> = [(&'a str, &'a str)];

/// It is filled anew for each scrape, so a series that no longer applies is gone. Names get the prefix `stylus_`.
/// Of two series with one name and the same labels, the first stays: Prometheus would refuse the second.
#[derive(Default)]
pub struct Sheet(BTreeMap<String, Family>);

struct Family {
    help: String,
    kind: MetricType,
    series: BTreeMap<Vec<(String, String)>, Metric>,
}

impl Sheet {
    /// Adds a value that can fall, if there is one.
    pub fn gauge(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(format!("stylus_{name}"), help, MetricType::GAUGE, labels, Metric::from_gauge(gauge));
    }

    /// Adds a count that falls only when it starts again.
    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: u64) {
        let (mut metric, mut counter) = (Metric::default(), Counter::default());
        counter.set_value(value as f64);
        metric.set_counter(counter);
        self.add(format!("stylus_{name}"), help, MetricType::COUNTER, labels, metric);
    }

    pub(super) fn histogram(
        &mut self,
        name: &str,
        help: &str,
        labels: &Labels<'_>,
        (count, sum): (u64, f64),
        within: impl Iterator<Item = (f64, u64)>,
    ) {
        let bucket = |(bound, count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
        histogram.set_sample_count(count);
        histogram.set_sample_sum(sum);
        histogram.set_bucket(within.map(bucket).collect());
        metric.set_histogram(histogram);
        self.add(format!("stylus_{name}"), help, MetricType::HISTOGRAM, labels, metric);
    }

    /// Adds the series of a registry, those for whose labels `applies` is true.
    pub fn extend(&mut self, families: Vec<MetricFamily>, applies: impl Fn(&Labels<'_>) -> bool) {
        for family in families {
            for metric in family.get_metric() {
                let labels: Vec<_> = metric.get_label().iter().map(|label| (label.name(), label.value())).collect();
                if applies(&labels) {
                    self.add(family.name().into(), family.help(), family.get_field_type(), &labels, metric.clone());
                }
            }
        }
    }

    /// In order of name.
    pub fn families(self) -> Vec<MetricFamily> {
        let pair = |(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name);
            pair.set_value(value);
            pair
        };
        let labelled = |(labels, mut metric): (Vec<_>, Metric)| {
            metric.set_label(labels.into_iter().map(pair).collect());
            metric
        };
        let family = |(name, Family { help, kind, series })| {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help);
            family.set_field_type(kind);
            family.set_metric(series.into_iter().map(labelled).collect());
            family
        };
        self.0.into_iter().map(family).collect()
    }

    fn add(&mut self, name: String, help: &str, kind: MetricType, labels: &Labels<'_>, metric: Metric) {
        let mut labels: Vec<_> = labels.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        labels.sort();
        let family = self.0.entry(name).or_insert_with(|| Family { help: help.into(), kind, series: BTreeMap::new() });
        family.series.entry(labels).or_insert(metric);
    }
}
