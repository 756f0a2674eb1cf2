//! The console's files, which are built into the binary.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;

use crate::gateway::answer;

/// Nothing inline, nothing from elsewhere, and no way for a script to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$((concat!("/console/", $name), include_str!(concat!("web/", $name)))),*] };
}

const PAGE: &str = include_str!("web/index.html");
const FILES: &[(&str, &str)] = files![
    "api.js",
    "chart.js",
    "controls.js",
    "dom.js",
    "format.js",
    "graph.css",
    "graph.js",
    "health.js",
    "highlight.js",
    "history.js",
    "icon.svg",
    "layout.js",
    "main.js",
    "node.js",
    "overview.js",
    "page.css",
    "panels.css",
    "parts.js",
    "records.js",
    "stream.js",
    "tail.js",
    "theme.css",
    "theme.js",
    "verdict.js",
    "watermark.js",
];

/// The answer for `path`, if that is one of the files.
pub(super) fn find(path: &str) -> Option<Response> {
    let (_, content) = FILES.iter().chain(&[("/", PAGE)]).find(|(known, _)| *known == path)?;
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut response = answer(StatusCode::OK, kind, *content);
    for (name, value) in [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "no-referrer")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Some(response)
}
