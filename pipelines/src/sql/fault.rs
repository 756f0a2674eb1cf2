//! Why a query cannot be planned, in the user's terms.

use datafusion_common::{DataFusionError, SchemaError};
use datafusion_sql::planner::ContextProvider;

use crate::file::NodeEntry;
use crate::{Error, suggest};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// It reads this node, which has not been planned yet.
    #[error("node `{0}` has not been planned")]
    Waits(String),
    #[error("{}", .0.message)]
    Invalid(Invalid),
}

#[derive(Clone, Debug)]
pub(crate) struct Invalid {
    pub(super) message: String,
    /// The line of the query, from 1.
    pub(super) line: Option<usize>,
    /// A word to find the line by.
    pub(super) near: Option<String>,
}

impl Fault {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self::Invalid(Invalid { message: message.into(), line: None, near: None })
    }

    /// DataFusion looks for a mistyped function among some kinds only, and always names one however far off.
    pub(super) fn of_planning(error: DataFusionError, provider: &impl ContextProvider) -> Self {
        let fault = Self::from(error);
        let message = fault.to_string();
        let quoted = |start: &str, end: char| Some(message.split_once(start)?.1.split_once(end)?.0);
        if let Some(name) = quoted("Invalid function '", '\'') {
            let known = [provider.udf_names(), provider.udaf_names(), provider.udwf_names()].concat();
            let advice = suggest::advice(name, known.iter().map(String::as_str));
            return Self::near(name, format!("unknown function `{name}`{advice}"));
        }
        match quoted("While expanding wildcard, column \"", '"').and_then(|column| column.rsplit('.').next()) {
            Some(name) => {
                Self::near(name, format!("`{name}` must be in GROUP BY, or inside an aggregate such as max({name})"))
            }
            None => fault,
        }
    }

    /// A fault on the first line that has the word `near`.
    pub(super) fn near(near: &str, message: impl Into<String>) -> Self {
        Self::Invalid(Invalid { message: message.into(), line: None, near: Some(near.into()) })
    }
}

impl Invalid {
    pub(crate) fn placed(self, node: &NodeEntry, sql: &str) -> Error {
        let has_word = |line: &str, word: &str| {
            line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it.eq_ignore_ascii_case(word))
        };
        let found = self.near.and_then(|word| sql.lines().position(|line| has_word(line, &word)));
        let within = found.or(self.line.map(|line| line.saturating_sub(1))).unwrap_or(0);
        node.place.at_line(node.place.line + within).error(format!("node `{}`: {}", node.name, self.message))
    }
}

impl From<Fault> for DataFusionError {
    fn from(fault: Fault) -> Self {
        Self::External(Box::new(fault))
    }
}

impl From<arrow::error::ArrowError> for Fault {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<DataFusionError> for Fault {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let span = first.diagnostic().and_then(|diagnostic| diagnostic.span);
        let line = span.map(|span| span.start.line as usize).filter(|line| *line > 0);
        match first.find_root() {
            DataFusionError::External(cause) if let Some(fault) = cause.downcast_ref::<Self>() => fault.clone(),
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                unknown_column(field, valid_fields)
            }
            root => Self::Invalid(Invalid { message: plain(&root.message()), line, near: None }),
        }
    }
}

fn unknown_column(column: &datafusion_common::Column, valid: &[datafusion_common::Column]) -> Fault {
    let name = &column.name;
    let advice = match valid.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
        Some(known) if known.name == *name => format!("; did you mean `{}`?", known.flat_name()),
        Some(known) => format!("; a name with capitals needs double quotes: \"{}\"", known.name),
        None if name.starts_with("window_") => {
            "; read FROM TUMBLE(stream, time, INTERVAL '1' MINUTE) to have it".into()
        }
        None => suggest::advice(name, valid.iter().map(|it| it.name.as_str())),
    };
    Fault::near(name, format!("unknown column `{}`{advice}", column.flat_name()))
}

/// DataFusion's message on one line, without its long lists of signatures and its plea for a bug report.
fn plain(message: &str) -> String {
    let ends = ["\tCandidate functions", "This issue was likely caused", "This was likely caused"];
    let end = ends.iter().filter_map(|end| message.find(end)).min().unwrap_or(message.len());
    message[..end].split_whitespace().collect::<Vec<_>>().join(" ")
}
