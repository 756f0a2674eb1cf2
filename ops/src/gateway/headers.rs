//! What a write's headers say.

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
