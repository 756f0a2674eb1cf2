//! What a crash may do to a node's state and to its output.

/// How often a record counts, in state or in output, when a crash falls in the middle of its step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guarantee {
    /// It may count twice.
    AtLeastOnce,
    /// It may not count.
    AtMostOnce,
    /// It counts once.
    #[default]
    ExactlyOnce,
}

/// A pair of guarantees that some order of a step's writes can keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Semantics {
    state: Guarantee,
    output: Guarantee,
}

impl Guarantee {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::ExactlyOnce, Self::AtLeastOnce, Self::AtMostOnce];

    /// As the pipeline file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AtLeastOnce => "at-least-once",
            Self::AtMostOnce => "at-most-once",
            Self::ExactlyOnce => "exactly-once",
        }
    }
}

impl Semantics {
    /// The pair, or why it cannot be kept.
    pub fn new(state: Guarantee, output: Guarantee) -> Result<Self, String> {
        let why = match state {
            _ if state == output => return Ok(Self { state, output }),
            Guarantee::ExactlyOnce => return Ok(Self { state, output }),
            Guarantee::AtLeastOnce => "a crash makes the node read some records again, and so emit their results again",
            Guarantee::AtMostOnce => "a crash makes the node skip some records, and so never emit their results",
        };
        let (state, output) = (state.name(), output.name());
        Err(format!(
            "{state} state cannot give {output} output: {why}. Make the output {state} too, or the state exactly-once"
        ))
    }

    /// How often a record affects state.
    pub fn state(self) -> Guarantee {
        self.state
    }

    /// How often a result is appended.
    pub fn output(self) -> Guarantee {
        self.output
    }
}
