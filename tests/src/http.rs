//! Just enough HTTP to read health checks, metrics and keys.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::wait::PATIENCE;

/// The status and body of `GET path`.
pub fn get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let (head, body) = exchange(address, path)?;
    let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
    Ok((status.ok_or_else(|| io::Error::other(format!("{address} gave no status: {head:?}")))?, body))
}

/// The head and body of the answer to `GET path`.
pub fn exchange(address: &str, path: &str) -> io::Result<(String, String)> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // An answer to version 1.0 is never chunked, and ends with the connection.
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    let parts = answer.split_once("\r\n\r\n").map(|(head, body)| (head.to_owned(), body.to_owned()));
    parts.ok_or_else(|| io::Error::other(format!("{address} did not answer in HTTP: {answer:?}")))
}

/// The values of the metric `name` in every series that has all of `labels`.
pub fn metric(address: &str, name: &str, labels: &[(&str, &str)]) -> io::Result<Vec<f64>> {
    let wanted: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
    let value = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let (found, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let matches = found == name && wanted.iter().all(|wanted| labels.split(',').any(|label| label == wanted));
        value.parse().ok().filter(|_| matches)
    };
    Ok(get(address, "/metrics")?.1.lines().filter_map(value).collect())
}
