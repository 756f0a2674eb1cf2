//! Plain lines, access logs, and patterns.

use serde_json::{Value, json};

use crate::rig::{read, savings};

#[test]
fn a_line_is_kept_whatever_it_holds() {
    for (way, bytes) in savings("{\"a\": 1}\n  Zoë\t\\ \u{1b}[0m\n") {
        let expected = [r#"{"line":"{\"a\": 1}"}"#, r#"{"line":"  Zoë\t\\ \u001b[0m"}"#];
        assert_eq!(read("a.csv", "format = 'lines'", bytes).all(), expected, "{way}");
    }
    assert_eq!(read("", "format = 'lines'", b"\x80 5\n").all(), [r#"{"line":"€ 5"}"#]);
}

#[test]
fn access_logs_are_read_in_their_usual_forms() {
    let start = "192.0.2.1 - ann [01/Mar/2024:10:00:01 +0100]";
    let common = json!({
        "client": "192.0.2.1", "remote_user": "ann", "ts": "01/Mar/2024:10:00:01 +0100", "method": "GET",
        "path": "/a b", "protocol": "HTTP/1.1", "status": 200, "bytes": null, "referrer": null, "agent": null,
    });
    let request = format!("{start} \"GET /a b HTTP/1.1\" 200 -");
    for (line, changes) in [
        (request.clone(), json!({})),
        (format!("example.org:443 {request}"), json!({})),
        (format!("{request} \"-\" \"a \\\"b\\\"\" 0.003"), json!({ "agent": "a \\\"b\\\"" })),
        (format!("{request} \"/from\" \"cut sh"), json!({ "referrer": "/from", "agent": "cut sh" })),
        (request.replace("192.0.2.1", "::1"), json!({ "client": "::1" })),
        (
            format!("{start} \"\\x16\\x03\" 400 12"),
            json!({ "method": null, "path": "\\x16\\x03", "protocol": null, "status": 400, "bytes": 12 }),
        ),
    ] {
        let mut expected = common.clone();
        expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let outcome = read("", "format = 'access-log'", &line);
        assert_eq!(serde_json::from_str::<Value>(&outcome.all()[0]).unwrap(), expected, "{line}");
        assert!(outcome.notes.is_empty(), "{:?}", outcome.notes);
    }
}

#[test]
fn a_pattern_makes_columns_of_its_groups_and_hands_on_other_lines() {
    let settings = r#"pattern = '^(?<level>[A-Z]+)(?: (?<ms>\d+)ms)? (?<message>.*)'
columns = { ms = "int" }"#;
    let outcome = read("", settings, "INFO 012ms 007\n  at main\n{}\nWARN disk\n");
    let expected = [
        r#"{"level":"INFO","ms":12,"message":"007"}"#,
        "  at main",
        r#""{}""#,
        r#"{"level":"WARN","ms":null,"message":"disk"}"#,
    ];
    assert_eq!(outcome.all(), expected);
    outcome.assert_told(2, &["does not match"]);
}
