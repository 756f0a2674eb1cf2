//! `GET /streams/NAME`: a page of records, or all of them as they come.

use std::cmp::Reverse;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::Response;
use bytes::Bytes;
use stylus::{Offset, log};
use stylus_client::protocol::{StreamConfig, StreamInfo};
use stylus_pipelines::suggest;
use tokio::sync::OwnedSemaphorePermit;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fault::{Fault, answer};
use super::limits::{LONGEST_WAIT, PAGE_BYTES, PAGE_RECORDS};
use super::patiently;
use crate::cli::{self, Start};
use crate::commands::consume::offsets;
use crate::connect::Link;
use crate::transfer::tail::Tail;

const JSON_LINES: &str = "application/x-ndjson";
const PARAMETERS: [&str; 5] = ["from", "cursor", "limit", "wait", "follow"];

#[derive(Default)]
struct Asked {
    from: Option<Start>,
    cursor: Option<String>,
    limit: Option<u64>,
    wait: Duration,
    follows: bool,
}

/// A page keeps its seat until it has been sent.
struct Page {
    lines: Vec<u8>,
    _seat: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        &self.lines
    }
}

pub(super) async fn read(
    log: Link,
    config: &StreamConfig,
    uri: Uri,
    seat: OwnedSemaphorePermit,
) -> Result<Response, Fault> {
    let asked = Asked::parse(&uri)?;
    let (mut stream, tag, start) = patiently(async {
        let stream = match log::find(log.as_ref(), &config.name).await? {
            Some(stream) => stream,
            None => log.create(config.clone()).await?,
        };
        // Offsets mean nothing in another stream, or on another log.
        let tag = xxh3_64_with_seed(config.name.as_bytes(), log.id().await?.0) as u32;
        let start = match &asked.cursor {
            Some(cursor) => parse_cursor(cursor, tag, &stream)?,
            None => offsets(&log, &stream, asked.from.unwrap_or(Start::Oldest)).await?,
        };
        Ok((stream, tag, start))
    })
    .await?;
    if start.iter().zip(&stream.partitions).any(|(offset, extent)| *offset < extent.start) {
        return Err(Fault::new(StatusCode::GONE, "retention has deleted records from there; ask for from=start"));
    }
    let tail = || Tail::new(log.clone(), config.name.clone(), start.clone());
    if asked.follows {
        return Ok(answer(StatusCode::OK, JSON_LINES, follow(tail(), asked.limit.unwrap_or(u64::MAX), seat)));
    }
    if behind(&start, &ends(&stream)).is_empty() && !asked.wait.is_zero() {
        let mut scout = tail();
        let arrival = async {
            while scout.wait().await?.is_empty() {}
            anyhow::Ok(())
        };
        tokio::time::timeout(asked.wait, arrival).await.unwrap_or(Ok(()))?;
        stream = patiently(async { Ok(log.stream(&config.name).await?) }).await?;
    }
    let mut tail = tail();
    let lines = patiently(page(&mut tail, &stream, asked.limit.unwrap_or(PAGE_RECORDS))).await?;
    let mut response = answer(StatusCode::OK, JSON_LINES, Bytes::from_owner(Page { lines, _seat: seat }));
    let cursor = tail.offsets().iter().fold(format!("{tag:08x}"), |cursor, offset| format!("{cursor}-{offset}"));
    let has_more = !behind(tail.offsets(), &ends(&stream)).is_empty();
    for (name, value) in [("stylus-cursor", cursor), ("stylus-more", has_more.to_string())] {
        response.headers_mut().insert(name, HeaderValue::try_from(value).map_err(anyhow::Error::from)?);
    }
    Ok(response)
}

/// Each partition gets a share, so that a busy one does not keep the others waiting. A page ends at a rescale, so that a
/// key's results stay in order.
async fn page(tail: &mut Tail, stream: &StreamInfo, mut left: u64) -> Result<Vec<u8>, Fault> {
    let (mut page, ends) = (Vec::new(), tail.reach(stream).await?);
    loop {
        let behind = behind(tail.offsets(), &ends);
        let share = left.div_ceil(behind.len().max(1) as u64);
        for &partition in &behind {
            if left == 0 || page.len() >= PAGE_BYTES {
                return Ok(page);
            }
            let end = tail.offsets()[partition].plus(share.min(left)).min(ends[partition]);
            let lines = tail.read_partition(partition, end, (PAGE_BYTES / behind.len()) as u32).await?;
            left -= memchr::memchr_iter(b'\n', &lines).count() as u64;
            page.extend(lines);
        }
        if behind.is_empty() {
            return Ok(page);
        }
    }
}

fn ends(stream: &StreamInfo) -> Vec<Offset> {
    stream.partitions.iter().map(|extent| extent.end).collect()
}

/// The partitions that have more, with the furthest behind first.
fn behind(offsets: &[Offset], ends: &[Offset]) -> Vec<usize> {
    let lag = |partition: &usize| ends.get(*partition).map_or(0, |end| end.0.saturating_sub(offsets[*partition].0));
    let mut behind: Vec<_> = (0..offsets.len()).filter(|partition| lag(partition) > 0).collect();
    behind.sort_by_key(|partition| Reverse(lag(partition)));
    behind
}

/// A fault breaks the connection, so that the client does not take it for the end.
fn follow(tail: Tail, limit: u64, seat: OwnedSemaphorePermit) -> Body {
    Body::from_stream(futures::stream::try_unfold((tail, limit, seat), |(mut tail, left, seat)| async move {
        if left == 0 {
            return anyhow::Ok(None);
        }
        let mut lines = tail.wait().await?;
        let ends = (1..=left).zip(memchr::memchr_iter(b'\n', &lines));
        let (count, end) = ends.last().map_or((0, 0), |(count, at)| (count, at + 1));
        lines.truncate(end);
        Ok(Some((lines, (tail, left - count, seat))))
    }))
}

/// A partition that was added since starts at its beginning.
fn parse_cursor(cursor: &str, tag: u32, stream: &StreamInfo) -> Result<Vec<Offset>, Fault> {
    let parsed = cursor.split_once('-').and_then(|(tag, offsets)| {
        let offsets = offsets.split('-').map(|offset| offset.parse().ok().map(Offset));
        Some((u32::from_str_radix(tag, 16).ok()?, offsets.collect::<Option<Vec<_>>>()?))
    });
    let (found, mut offsets) =
        parsed.ok_or_else(|| Fault::bad("`cursor` takes the Stylus-Cursor header of the last page"))?;
    if found != tag || offsets.len() > stream.partitions.len() {
        return Err(Fault::new(
            StatusCode::GONE,
            "the cursor is from another stream, or another log; ask for from=start",
        ));
    }
    offsets.extend(stream.partitions[offsets.len()..].iter().map(|extent| extent.start));
    Ok(offsets)
}

impl Asked {
    fn parse(uri: &Uri) -> Result<Self, Fault> {
        let Query(pairs) =
            Query::<Vec<(String, String)>>::try_from_uri(uri).map_err(|cause| Fault::bad(cause.body_text()))?;
        let mut asked = Self::default();
        for (name, value) in pairs {
            let wrong = |advice: &str| Fault::bad(format!("`{name}`: {advice}"));
            match name.as_str() {
                // The `+` of an offset from UTC arrives as a space.
                "from" => {
                    let start = cli::start(&value).or_else(|_| cli::start(&value.replace(' ', "+")));
                    asked.from = Some(start.map_err(|why| wrong(&why))?);
                }
                "cursor" => asked.cursor = Some(value),
                "limit" => {
                    let limit = value.parse().ok().filter(|limit| *limit > 0);
                    asked.limit = Some(limit.ok_or_else(|| wrong("give a whole number from 1"))?);
                }
                "wait" => {
                    let wait = value.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&value));
                    let advice = format!("give a time of up to {}s, such as 10s", LONGEST_WAIT.as_secs());
                    asked.wait = wait.ok().filter(|wait| *wait <= LONGEST_WAIT).ok_or_else(|| wrong(&advice))?;
                }
                "follow" if matches!(value.as_str(), "" | "true" | "1") => asked.follows = true,
                "follow" if matches!(value.as_str(), "false" | "0") => asked.follows = false,
                "follow" => return Err(wrong("give true or false")),
                _ => {
                    return Err(Fault::bad(format!(
                        "unknown parameter `{name}`{}",
                        suggest::advice(&name, PARAMETERS)
                    )));
                }
            }
        }
        Ok(asked)
    }
}
