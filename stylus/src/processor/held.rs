//! State in a form that a person can read.

use serde::Serialize;
use serde_json::Value;

use crate::Result;

/// Takes each thing that a processor holds.
pub type See<'a> = dyn FnMut(Held) -> Result<()> + 'a;

/// One thing in a processor's state.
#[derive(Clone, Debug, Serialize)]
pub struct Held {
    /// Which of the processor's stateful operators holds it, from 0.
    pub operator: u8,
    /// What it is, such as `window`.
    pub kind: &'static str,
    /// Whose it is.
    pub key: Value,
    /// What is known of it.
    pub value: Value,
}

impl Held {
    /// Something that the first operator holds.
    pub fn new(kind: &'static str, key: Value, value: Value) -> Self {
        Self { operator: 0, kind, key, value }
    }
}
