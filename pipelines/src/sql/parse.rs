//! SQL text into a syntax tree of bounded depth.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{Expr, Statement, Visit, Visitor};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};

use super::fault::{Fault, Invalid};

/// Planning and evaluating recurse, so these bound the stack.
const QUERY_BYTES: usize = 128 << 10;
const EXPRESSION_DEPTH: usize = 256;

/// Words of Flink's dialect, and our way of saying the same.
const FOREIGN: [(&str, &str); 2] = [
    ("DESCRIPTOR", ". A window is written FROM TUMBLE(stream, time_column, INTERVAL '1' MINUTE)"),
    ("SYSTEM_TIME", ". A look-up is a plain JOIN with a stream declared under [tables]"),
];

/// Any other statement is refused, with the message `otherwise`.
pub(super) fn select(sql: &str, otherwise: &str) -> Result<Statement, Fault> {
    if sql.len() > QUERY_BYTES {
        return Err(Fault::new(format!("the query is longer than {QUERY_BYTES} bytes; split it between nodes")));
    }
    let mut statements = Parser::parse_sql(&GenericDialect, sql).map_err(|error| syntax(&error, sql))?;
    let (Some(statement @ Statement::Query(_)), true) = (statements.pop(), statements.is_empty()) else {
        return Err(Fault::new(otherwise));
    };
    if statement.visit(&mut Depth(0)).is_break() {
        return Err(Fault::new(format!(
            "an expression is nested more than {EXPRESSION_DEPTH} deep; write a long chain of ORs as IN (…)"
        )));
    }
    Ok(statement)
}

fn syntax(error: &ParserError, sql: &str) -> Fault {
    let text = match error {
        ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
        ParserError::RecursionLimitExceeded => "it is nested too deeply",
    };
    let foreign = FOREIGN.into_iter().find(|(word, _)| sql.to_uppercase().contains(word));
    let advice = foreign.map_or("", |(_, advice)| advice);
    let (what, place) = text.split_once(" at Line: ").unwrap_or((text, ""));
    let line = place.split(',').next().and_then(|line| line.parse().ok()).unwrap_or(sql.trim_end().lines().count());
    Fault::Invalid(Invalid { message: format!("the SQL does not parse: {what}{advice}"), line: Some(line), near: None })
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > EXPRESSION_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
