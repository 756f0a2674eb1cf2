//! Writes JSON values as YAML that people can read, and that versions 1.1 and 1.2 read alike.

use serde_json::Value;

/// Words that YAML 1.1 does not read as text.
const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

pub(super) fn document(value: &Value) -> String {
    lines(value).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value) -> Vec<String> {
    let indented = |line: String| if line.is_empty() { line } else { format!("  {line}") };
    let mut out = Vec::new();
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in fields {
                let mut inner = lines(value).into_iter();
                let first = if is_block(value) { None } else { inner.next() };
                out.push(format!("{}:{}", scalar(key), first.map(|it| format!(" {it}")).unwrap_or_default()));
                out.extend(inner.map(indented));
            }
        }
        Value::Array(items) if is_block(value) => {
            for item in items {
                let mut inner = lines(item).into_iter();
                out.extend(inner.next().map(|first| format!("- {first}")));
                out.extend(inner.map(indented));
            }
        }
        Value::Array(items) => out.push(format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))),
        Value::String(text) if is_literal(text) => out.extend(["|"].into_iter().chain(text.lines()).map(String::from)),
        other => out.push(flow(other)),
    }
    out
}

/// Whether it takes lines of its own.
fn is_block(value: &Value) -> bool {
    match value {
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => items.iter().any(|item| item.is_object() || item.is_array()),
        _ => false,
    }
}

/// Whether it can stand as it is after `|`, which takes its indent from the first line and keeps one last newline.
fn is_literal(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_whitespace())
        && text.strip_suffix('\n').is_some_and(|rest| rest.ends_with(|last: char| !last.is_whitespace()))
        && text.chars().all(|it| it == '\n' || it == '\t' || !needs_escape(it))
}

fn flow(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), scalar)
}

fn scalar(text: &str) -> String {
    let is_plain = text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        && !text.starts_with("---")
        && !WORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.into();
    }
    let escaped = text.chars().map(|it| match it {
        '"' | '\\' => format!("\\{it}"),
        '\n' => "\\n".into(),
        _ if needs_escape(it) => format!("\\u{:04x}", u32::from(it)),
        _ => it.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn needs_escape(it: char) -> bool {
    it.is_control() || ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'].contains(&it)
}
