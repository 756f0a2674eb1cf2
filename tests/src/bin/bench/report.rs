//! Prints the figures, and whether the targets hold.

use crate::engine::Kind;
use crate::usage::Usage;
use crate::workload::Workload;

/// The runs of one engine; at least one. In a list of these, Stylus comes first.
pub struct Series {
    pub engine: String,
    pub kind: Kind,
    pub runs: Vec<Usage>,
}

pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    /// Of at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self { least: values[0], median: values[last / 2].midpoint(values[last.div_ceil(2)]), most: values[last] }
    }
}

impl Series {
    fn spread(&self, figure: impl Fn(&Usage) -> f64) -> Spread {
        Spread::of(self.runs.iter().map(figure))
    }

    pub fn seconds(&self) -> Spread {
        self.spread(|usage| usage.seconds)
    }

    pub fn memory_mib(&self) -> Spread {
        self.spread(|usage| usage.memory.peak_mib)
    }
}

pub fn heading(workload: &Workload, events: u64, bytes: u64, cores: usize) {
    println!("{}: {events} events of {:.0} bytes, {cores} cores", workload.name, bytes as f64 / events as f64);
}

pub fn table(all: &[Series], events: u64) {
    columns(all[0].runs.len());
    all.iter().for_each(|series| row(series, events));
}

pub fn columns(runs: usize) {
    line([&format!("median of {runs} (range)"), "seconds", "events/s", "CPU seconds", "peak Pss, MiB"]);
}

pub fn row(series: &Series, events: u64) {
    let (seconds, memory) = (series.seconds(), series.memory_mib());
    line([
        &series.engine,
        &format!("{:.2} ({:.2}-{:.2})", seconds.median, seconds.least, seconds.most),
        &format!("{:.0}", events as f64 / seconds.median),
        &format!("{:.2}", series.spread(|usage| usage.cpu_seconds).median),
        &format!("{:.0} ({:.0}-{:.0})", memory.median, memory.least, memory.most),
    ]);
}

fn line([engine, seconds, rate, cpu, memory]: [&str; 5]) {
    println!("{engine:<22}{seconds:>22}{rate:>12}{cpu:>13}{memory:>18}");
}

pub fn judge(is_full_size: bool, holds: bool) -> &'static str {
    match (is_full_size, holds) {
        (false, _) => "judged at full size only",
        (true, true) => "holds",
        (true, false) => "MISSED",
    }
}

/// Our speed against each peer, and where our memory goes.
pub fn ratios(all: &[Series]) {
    let Some((ours, peers)) = all.split_first() else { return };
    println!();
    for peer in peers {
        println!("Speed:  {:.2}x {}", peer.seconds().median / ours.seconds().median, peer.engine);
    }
    if let Some(worst) = ours.runs.iter().map(|usage| &usage.memory).max_by(|a, b| a.peak_mib.total_cmp(&b.peak_mib)) {
        let parts: Vec<_> = worst.processes.iter().map(|peak| format!("{} {:.0}", peak.role, peak.mib)).collect();
        println!(
            "Memory: {:.0} MiB at worst. Each process's own peak, with shared code: {}",
            worst.peak_mib,
            parts.join(", ")
        );
    }
}
