//! A pipeline as it was written: what `deploy` must carry elsewhere, and what `run` compares and goes back to.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// The keys that say how many processes there are and what they can reach, so that no stand-in will do for them.
const SHAPING: [&str; 11] =
    ["name", "broker", "store", "shards", "memory", "files", "archive", "to", "follow", "ca", "interpreter"];

/// All that reading a pipeline took in. It may hold secrets.
#[derive(Clone, Default)]
pub struct Written {
    /// The pipeline file, and each query and script that it names.
    pub texts: BTreeMap<PathBuf, String>,
    /// The pipeline file's keys, with their variables replaced.
    pub settings: serde_json::Value,
    /// Its variables, each with whether another process needs it set to read the same pipeline.
    pub variables: BTreeMap<String, bool>,
}

/// How to read a pipeline. By default, from its files as they are now.
#[derive(Default)]
pub struct Loading {
    /// Used in place of the files at these paths.
    pub texts: BTreeMap<PathBuf, String>,
    /// Variables that are not set get values that are only fit for planning, so that secrets need not be at hand.
    pub has_stand_ins: bool,
}

pub(super) fn is_shaping(key: &str) -> bool {
    SHAPING.contains(&key)
}

/// For the whole value of `key`, if it must have a form.
pub(super) fn stand_in(key: &str) -> Option<&'static str> {
    match key {
        "postgres" => Some("postgres://localhost/unset"),
        "webhook" => Some("https://localhost/unset"),
        "state" => Some("redis://localhost"),
        _ => None,
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written").finish_non_exhaustive()
    }
}
