//! What an answer means. Pure.

use std::time::Duration;

use stylus::Timestamp;

/// A wrong clock or a slip at the other end must not silence the sink for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Delivered,
    /// The same request may well succeed later.
    Retry,
    /// Something in the body is at fault.
    BadRecords,
    /// The URL or the credentials are at fault, so every record would be refused.
    BadSettings,
}

pub(super) fn verdict(status: u16) -> Verdict {
    match status {
        200..300 => Verdict::Delivered,
        400 | 413 | 422 => Verdict::BadRecords,
        // 409 is the usual answer to a key whose first request is still being worked on.
        408 | 409 | 423 | 425 | 429 => Verdict::Retry,
        300..500 => Verdict::BadSettings,
        _ => Verdict::Retry,
    }
}

/// The wait that a `Retry-After` header asks for, in seconds or until a date.
pub(super) fn retry_after(value: &str, now: Timestamp) -> Duration {
    let until = || Some(Timestamp(chrono::DateTime::parse_from_rfc2822(value).ok()?.timestamp_micros()).since(now));
    let wait = value.trim().parse().ok().map(Duration::from_secs).or_else(until);
    Duration::from_millis(wait.unwrap_or_default().min(LONGEST_RETRY_AFTER).as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let values = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 00:00:01 GMT", "soon", "-1", "99999999"];
        assert_eq!(values.map(|it| retry_after(it, Timestamp(10_000_000)).as_secs()), [7, 50, 0, 0, 0, 3600]);
    }
}
