//! The figures that span workloads, beside their targets. Pure.

use crate::engine::Kind;
use crate::figure::Figure;
use crate::report::Series;
use crate::workload::Workload;

/// One workload's runs, with Stylus first.
pub struct Outcome {
    pub workload: &'static Workload,
    pub series: Vec<Series>,
}

impl Outcome {
    /// Against the best of the peers of these kinds, if one ran.
    fn ratio(&self, kinds: &[Kind], figure: fn(&Series) -> f64) -> Option<f64> {
        let (ours, peers) = self.series.split_first()?;
        let best = peers.iter().filter(|it| kinds.contains(&it.kind)).map(figure).min_by(f64::total_cmp)?;
        Some(best / figure(ours))
    }
}

/// Those that the workloads which ran can give.
pub fn figures(outcomes: &[Outcome]) -> Vec<Figure> {
    let (mut figures, peers) = (Vec::new(), [Kind::RocksDbPeer, Kind::HeapPeer]);
    let mut add = |what: String, value: Option<f64>, must_reach, goal: f64| {
        figures.extend(value.map(|value| Figure::ratio(what, value, must_reach, goal)));
    };
    let seconds = |series: &Series| series.seconds().median;
    let named = |name| outcomes.iter().find(|it| it.workload.name == name);

    let stateful = outcomes.iter().filter(|it| it.workload.is_stateful);
    let logs: Vec<_> = stateful.filter_map(|it| it.ratio(&[Kind::RocksDbPeer], seconds)).map(f64::ln).collect();
    let mean = (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp());
    add(format!("Speed against the better RocksDB peer, geometric mean of {} stateful", logs.len()), mean, 5.0, 10.0);

    let ratios = outcomes.iter().filter_map(|it| Some((it.workload.name, it.ratio(&peers, seconds)?)));
    if let Some((name, worst)) = ratios.min_by(|one, other| one.1.total_cmp(&other.1)) {
        add(format!("Speed against the best peer, at worst ({name})"), Some(worst), 1.5, 3.0);
    }
    let batch = named("window-sum").and_then(|it| it.ratio(&[Kind::Batch], seconds));
    add("Speed of window-sum against DuckDB".into(), batch, 0.7, 1.0);
    let memory = named("trending").and_then(|it| it.ratio(&peers, |series| series.memory_mib().median));
    add("Memory of the leaner peer against ours, on trending".into(), memory, 5.0, 10.0);
    figures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::Usage;
    use crate::workload::ALL;

    /// The seconds of Stylus, two RocksDB peers and a heap peer.
    fn outcome(name: &str, seconds: [f64; 4]) -> Outcome {
        let series = |(kind, seconds)| Series {
            engine: String::new(),
            kind,
            runs: vec![Usage { seconds, cpu_seconds: 0.0, memory: Default::default() }],
        };
        let kinds = [Kind::Stylus, Kind::RocksDbPeer, Kind::RocksDbPeer, Kind::HeapPeer];
        let workload = ALL.iter().find(|it| it.name == name).unwrap();
        Outcome { workload, series: kinds.into_iter().zip(seconds).map(series).collect() }
    }

    #[test]
    fn each_workload_is_judged_against_its_best_peer() {
        let outcomes = [
            outcome("nexmark-q5", [1.0, 2.0, 50.0, 1.25]),
            outcome("log-merge", [2.0, 90.0, 16.0, 8.0]),
            outcome("nexmark-q0", [1.0, 100.0, 100.0, 100.0]),
        ];
        let shown: Vec<_> = figures(&outcomes).iter().map(Figure::to_string).collect();
        assert!(shown[0].ends_with("of 2 stateful: 4.00x; must reach 5x (MISSED), goal 10x"), "{shown:?}");
        assert!(shown[1].contains("(nexmark-q5): 1.25x"), "{shown:?}");
        assert_eq!(shown.len(), 2);
    }
}
