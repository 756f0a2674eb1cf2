//! Which shard holds a pipeline up.
//!
//! Nodes meet only in the log, so a slow one pushes back on nobody: its own input ages, while the nodes after it keep
//! up with the little that it writes. So the bottleneck is the shard whose oldest unread record is most overdue.

use std::time::Duration;

use stylus_pipelines::PlannedNode;

/// A healthy shard is this far behind now and then.
pub(crate) const USUAL: Duration = Duration::from_secs(2);

/// The lag that means nothing in `planned`. A sink gathers records on purpose before it commits them.
pub(super) fn allowance(planned: &PlannedNode) -> Duration {
    USUAL + planned.sink().map(|sink| sink.age()).unwrap_or_default()
}

/// Takes each with its lag in seconds and its allowance. Of equals it gives the first.
pub(super) fn worst<T>(lags: impl Iterator<Item = (T, f64, Duration)>) -> Option<T> {
    let overdue = lags.map(|(it, seconds, allowance)| (it, seconds - allowance.as_secs_f64()));
    let overdue = overdue.filter(|(_, seconds)| *seconds > 0.0);
    overdue.reduce(|worst, next| if next.1 > worst.1 { next } else { worst }).map(|(it, _)| it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(lags: &[(&'static str, f64, u64)]) -> Option<&'static str> {
        worst(lags.iter().map(|&(name, lag, age)| (name, lag, USUAL + Duration::from_secs(age))))
    }

    #[test]
    fn a_pipeline_that_keeps_up_has_none() {
        assert_eq!(among(&[]), None);
        assert_eq!(among(&[("filter", 0.0, 0), ("totals", 1.9, 0)]), None);
    }

    #[test]
    fn it_is_the_furthest_behind_and_the_first_of_equals() {
        assert_eq!(among(&[("filter", 3.0, 0), ("totals", 40.0, 0), ("ranks", 5.0, 0)]), Some("totals"));
        assert_eq!(among(&[("filter", 40.0, 0), ("totals", 40.0, 0)]), Some("filter"));
    }

    #[test]
    fn a_sink_that_fills_a_file_is_not_behind_until_the_file_is_due() {
        assert_eq!(among(&[("totals", 5.0, 0), ("files", 59.0, 60)]), Some("totals"));
        assert_eq!(among(&[("totals", 5.0, 0), ("files", 90.0, 60)]), Some("files"));
    }
}
