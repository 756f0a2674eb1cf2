//! What a write's headers say.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header};
use xxhash_rust::xxh3::xxh3_128;

use super::fault::Fault;
use super::limits::KEY_BYTES;

/// What curl sends unless it is told otherwise, whatever the body is.
const FORM: &str = "application/x-www-form-urlencoded";

pub(super) struct Headers {
    /// The name that a file of the body's type would have. With none, the content tells the format.
    pub(super) file_name: &'static str,
    pub(super) is_form: bool,
    /// The hash of the idempotency key.
    pub(super) key: Option<u128>,
}

impl Headers {
    pub(super) fn read(headers: &HeaderMap) -> Result<Self, Fault> {
        let text =
            |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_lowercase());
        if text(header::ORIGIN).is_some_and(|origin| !is_own(&origin, &text(header::HOST).unwrap_or_default())) {
            return Err(Fault::new(
                StatusCode::FORBIDDEN,
                "a web page may not write here, and the request has an Origin",
            ));
        }
        let unsupported = |message: &str| Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message);
        if !matches!(
            text(header::CONTENT_ENCODING).as_deref(),
            None | Some("" | "identity" | "gzip" | "x-gzip" | "zstd")
        ) {
            return Err(unsupported("the Content-Encoding may be gzip or zstd"));
        }
        let kind = text(header::CONTENT_TYPE).unwrap_or_default();
        let kind = kind.split(';').next().unwrap_or_default().trim();
        let file_name = match kind.split_once('/').unwrap_or_default() {
            ("multipart", _) => {
                return Err(unsupported("send the records as the body itself, as `curl --data-binary @FILE` does"));
            }
            (_, "csv" | "tab-separated-values") => "body.csv",
            (_, "msgpack" | "x-msgpack" | "vnd.msgpack") => "body.msgpack",
            (_, subtype) if subtype.contains("json") => "body.json",
            _ => "",
        };
        let key = match headers.get_all("idempotency-key").iter().map(|value| value.as_bytes()).collect::<Vec<_>>()[..]
        {
            [] => None,
            [key] if (1..=KEY_BYTES).contains(&key.len()) => Some(xxh3_128(key)),
            _ => return Err(Fault::bad(format!("give one Idempotency-Key, of 1 to {KEY_BYTES} bytes"))),
        };
        Ok(Self { file_name, is_form: kind == FORM, key })
    }
}

/// Whether a page at `origin` came from this server. A name does not show that, since its owner can point it here.
fn is_own(origin: &str, host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    let is_fixed = name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_fixed && origin.strip_prefix("http://") == Some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_ours_only_if_it_is_the_host_and_that_is_no_name() {
        for host in ["127.0.0.1:9400", "localhost:9400", "[::1]:9400", "[::1]"] {
            assert!(is_own(&format!("http://{host}"), host), "{host}");
            assert!(!is_own("null", host) && !is_own("http://localhost:3000", host), "{host}");
        }
        assert!(!is_own("http://rebound.example:9400", "rebound.example:9400"));
    }
}
