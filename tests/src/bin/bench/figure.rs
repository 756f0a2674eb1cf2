//! A measured figure beside its target. Pure.

use std::fmt;

#[derive(Debug, PartialEq)]
pub struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
    must_reach: f64,
    goal: Option<f64>,
    is_cost: bool,
}

impl Figure {
    /// A multiple, of which more is better.
    pub fn ratio(what: impl Into<String>, value: f64, must_reach: f64, goal: impl Into<Option<f64>>) -> Self {
        Self { what: what.into(), value, unit: "x", must_reach, goal: goal.into(), is_cost: false }
    }

    /// An amount of `unit`, of which less is better.
    pub fn cost(what: impl Into<String>, value: f64, unit: &'static str, must_reach: f64, goal: f64) -> Self {
        Self { what: what.into(), value, unit, must_reach, goal: Some(goal), is_cost: true }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, value, unit, must_reach, goal, is_cost } = self;
        let is_reached = if *is_cost { value <= must_reach } else { value >= must_reach };
        let verdict = if is_reached { "reached" } else { "MISSED" };
        write!(f, "{what}: {value:.2}{unit}; must reach {must_reach}{unit} ({verdict})")?;
        goal.map_or(Ok(()), |goal| write!(f, ", goal {goal}{unit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_reached_from_below() {
        let shown = |value| Figure::cost("p99", value, " ms", 25.0, 5.0).to_string();
        assert_eq!(shown(7.0), "p99: 7.00 ms; must reach 25 ms (reached), goal 5 ms");
        assert!(shown(26.0).contains("MISSED"));
    }
}
