//! What a node runs, in words that anyone who may watch the pipeline may read.

use std::path::Path;

use super::Logic;
use super::table::{Table, Value};

/// It holds no value from the environment, no default of a variable, and no argument, parameter or header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// `sql`, `rust`, `python`, `command` or `sink`.
    pub kind: &'static str,
    /// The query as it is written; the name of the processor, script or program; or the sink's destination.
    pub text: String,
}

/// The outline of a node that has been read from `table`.
pub(super) fn read(logic: &Logic, table: &Table<'_>, folder: &Path) -> Outline {
    let written = |key: &str| table.get(key).map(shown);
    let (kind, text) = match logic {
        Logic::Sql(_) => {
            let file = || table.get("sql_file").and_then(|it| it.read(&folder.join(it.text().ok()?)).ok());
            ("sql", written("sql").or_else(|| file().as_deref().map(without_defaults)))
        }
        Logic::Sink(entry) => ("sink", Some(variable_sink(table).unwrap_or_else(|| entry.sink.to_string()))),
        Logic::Code(_) if table.get("processor").is_some() => ("rust", written("processor")),
        Logic::Code(_) if table.get("python").is_some() => ("python", written("python")),
        Logic::Code(_) => ("command", table.get("command").and_then(program)),
    };
    Outline { kind, text: text.unwrap_or_default().trim().into() }
}

/// A string with its variables left in; nothing for any other value.
fn shown(value: Value<'_>) -> String {
    without_defaults(value.written("text").unwrap_or_default())
}

fn program(command: Value<'_>) -> Option<String> {
    let words = command.items();
    Some(shown(*words.first()?) + if words.len() > 1 { " …" } else { "" })
}

/// A sink describes itself with no secret, but with its variables replaced. So one that has any is told by their names.
fn variable_sink(node: &Table<'_>) -> Option<String> {
    let sink = node.table("sink").ok()?;
    let plain = sink.values().into_iter().filter(|value| !value.is_table());
    let written: String = plain.flat_map(Value::items).map(shown).collect();
    let names = written.split("${").skip(1).filter_map(|rest| Some(format!("${{{}}}", rest.split_once('}')?.0)));
    let names: Vec<_> = names.collect();
    let kinds = [("files", "files"), ("postgres", "a table in PostgreSQL"), ("webhook", "a webhook")];
    let kind = kinds.iter().find(|(key, _)| sink.get(key).is_some()).map_or("a destination", |(_, kind)| kind);
    (!names.is_empty()).then(|| format!("{kind}, set by {}", names.join(", ")))
}

/// `${NAME:-default}` becomes `${NAME}`.
fn without_defaults(text: &str) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inner, after)) = after.split_once('}')
    {
        shown += &format!("{before}${{{}}}", inner.split_once(":-").map_or(inner, |(name, _)| name));
        rest = after;
    }
    shown + rest
}

#[cfg(test)]
mod tests {
    use super::super::File;
    use super::*;

    fn outline(node: &str) -> String {
        let text = format!("name = 'p'\n[streams.s]\ncolumns = {{ a = 'text' }}\n[nodes.n]\n{node}");
        let environment = |name: &str| (name == "SET").then(|| "hunter2".to_owned());
        let Outline { kind, text } = File::parse(Path::new("p.toml"), text, &environment).unwrap().outline("n");
        format!("{kind}: {text}")
    }

    #[test]
    fn a_query_keeps_the_names_of_its_variables() {
        let node = "sql = \"SELECT a FROM s WHERE a IN ('${SET}', '${UNSET:-hunter2}')\"";
        assert_eq!(outline(node), "sql: SELECT a FROM s WHERE a IN ('${SET}', '${UNSET}')");
    }

    #[test]
    fn code_is_named_without_its_arguments() {
        assert_eq!(outline("inputs = ['s']\ncommand = ['curl', '-u', 'me:hunter2']"), "command: curl …");
        assert_eq!(outline("inputs = ['s']\nprocessor = 'scorer'\nparams = { key = 'hunter2' }"), "rust: scorer");
    }

    #[test]
    fn a_sink_shows_no_credential_and_no_variable_s_value() {
        let sink = |settings: &str| outline(&format!("inputs = ['s']\nsink = {{ {settings} }}"));
        assert_eq!(
            sink("webhook = 'https://example.com/hunter2?key=hunter2', headers = { a = '${SET}' }"),
            "sink: the webhook at https://example.com"
        );
        assert_eq!(sink("webhook = 'https://${SET}.example.com/hunter2'"), "sink: a webhook, set by ${SET}");
        assert_eq!(
            sink("postgres = 'postgres://me:hunter2@localhost/shop'"),
            "sink: the table \"n\" in postgres://localhost:5432/shop"
        );
    }
}
