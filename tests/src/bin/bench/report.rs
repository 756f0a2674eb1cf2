//! Prints the figures, and whether the targets hold.

use crate::usage::Usage;
use crate::workload::{Size, Workload};

/// The runs of one engine; at least one. In a list of these, Stylus comes first.
pub struct Series {
    pub engine: String,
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

    fn seconds(&self) -> Spread {
        self.spread(|usage| usage.seconds)
    }
}

pub fn heading(workload: &Workload, size: Size, bytes: u64, cores: usize) {
    println!("{}: {}", workload.name, workload.summary);
    let mean = bytes as f64 / size.events as f64;
    println!("{} events of {mean:.0} bytes, {} keys, {cores} cores", size.events, size.keys);
}

pub fn table(all: &[Series], events: u64) {
    let row = |[engine, seconds, rate, cpu, memory]: [&str; 5]| {
        println!("{engine:<20}{seconds:>22}{rate:>12}{cpu:>13}{memory:>18}");
    };
    row([&format!("median of {} (range)", all[0].runs.len()), "seconds", "events/s", "CPU seconds", "peak MiB"]);
    for series in all {
        let (seconds, memory) = (series.seconds(), series.spread(Usage::memory_mib));
        row([
            &series.engine,
            &format!("{:.2} ({:.2}-{:.2})", seconds.median, seconds.least, seconds.most),
            &format!("{:.0}", events as f64 / seconds.median),
            &format!("{:.2}", series.spread(|usage| usage.cpu_seconds).median),
            &format!("{:.0} ({:.0}-{:.0})", memory.median, memory.least, memory.most),
        ]);
    }
}

pub fn judge(is_full_size: bool, holds: bool) -> &'static str {
    match (is_full_size, holds) {
        (false, _) => "judged at full size only",
        (true, true) => "holds",
        (true, false) => "MISSED",
    }
}

pub fn verdict(workload: &Workload, all: &[Series], size: Size) {
    let Some((ours, peers)) = all.split_first() else { return };
    let judge = |holds| judge(size == Size::FULL, holds);
    println!();
    for peer in peers {
        let ratio = peer.seconds().median / ours.seconds().median;
        print!("Speed:  {ratio:.2}x {}", peer.engine);
        match workload.targets.speed.iter().find(|(name, _)| peer.engine.starts_with(name)) {
            Some((_, least)) => println!("; target at least {least}x: {}", judge(ratio >= *least)),
            None => println!(),
        }
    }
    // A bound on memory must hold every time, so the worst run is judged.
    if let Some(worst) = ours.runs.iter().max_by(|a, b| a.memory_mib().total_cmp(&b.memory_mib())) {
        let parts: Vec<_> = worst.processes.iter().map(|peak| format!("{} {:.0}", peak.role, peak.mib)).collect();
        let (mib, bound) = (worst.memory_mib(), workload.targets.memory_mib);
        println!("Memory: {mib:.0} MiB at worst ({}); target under {bound}: {}", parts.join(" + "), judge(mib < bound));
    }
}
