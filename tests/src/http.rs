//! Just enough HTTP to read health checks and metrics.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::wait::PATIENCE;

/// The status and body of `GET path`.
pub fn get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // An answer to version 1.0 is never chunked, and ends with the connection.
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    let parse = || {
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    };
    parse().ok_or_else(|| io::Error::other(format!("{address} did not answer in HTTP: {answer:?}")))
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
