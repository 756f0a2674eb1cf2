//! A write's body into records, all of them or none, in bounded memory.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use http_body_util::BodyExt;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};
use serde_json::json;
use stylus_formats::limits::DEPTH;
use stylus_formats::{Arrival, End, Piece, Reader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::Stream;
use super::fault::Fault;
use super::headers::Headers;
use super::limits::{BODY_BYTES, BUDGET_BYTES, CONVERSIONS, LEAST_BYTES_PER_SECOND, SMALL_BYTES, STALL};
use super::limits::{UNPACKED_BYTES, WARNINGS, WRITES};
use super::receipts::Receipt;

/// What a record takes beyond its text, here and in a batch.
const RECORD_OVERHEAD_BYTES: usize = 8;

/// What all writes share.
pub(super) struct Room {
    bytes: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    conversions: Arc<Semaphore>,
}

/// The records of one write. They keep their room until they are dropped.
pub(super) struct Records {
    pub(super) pieces: Vec<Piece>,
    pub(super) receipt: Option<Receipt>,
    _room: (Share, OwnedSemaphorePermit),
}

/// What the sender is told of them.
#[derive(Default)]
pub(super) struct Summary {
    records: u64,
    malformed: u64,
    warnings: Vec<String>,
}

/// One write's part of the budget.
struct Share {
    budget: Arc<Semaphore>,
    bytes: usize,
    held: Vec<OwnedSemaphorePermit>,
}

impl Default for Room {
    fn default() -> Self {
        let [bytes, writes, conversions] = [BUDGET_BYTES, WRITES, CONVERSIONS].map(|it| Arc::new(Semaphore::new(it)));
        Self { bytes, writes, conversions }
    }
}

impl Room {
    pub(super) async fn receive(
        &self,
        body: Body,
        headers: Headers,
        stream: Arc<Stream>,
    ) -> Result<(Records, Summary), Fault> {
        let mut share = Share { budget: self.bytes.clone(), bytes: 0, held: Vec::new() };
        let body = read(body, &mut share).await?;
        let seat = self.writes.clone().try_acquire_owned().map_err(|_| Fault::busy("writes"))?;
        let turn = timeout(STALL, self.conversions.clone().acquire_owned()).await.map_err(|_| Fault::busy("writes"))?;
        let converting = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let receipt = headers.key.map(|key| Receipt::new(key, xxh3_64(&body)));
            let has_lost_lines = headers.is_form && !body.contains(&b'\n');
            let (pieces, summary) = match convert(body, headers.file_name, &stream, &mut share) {
                Ok((_, summary)) if has_lost_lines && summary.records == 0 => Err(Fault::bad("the body has no record")),
                converted => converted,
            }
            .map_err(|fault| if has_lost_lines { with_advice(fault) } else { fault })?;
            Ok((Records { pieces, receipt, _room: (share, seat) }, summary))
        });
        converting.await.map_err(anyhow::Error::from)?
    }
}

impl Share {
    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        while self.bytes > (self.held.len() + 1) * SMALL_BYTES {
            let more = self.budget.clone().try_acquire_many_owned(SMALL_BYTES as u32);
            self.held.push(more.map_err(|_| Fault::busy("large writes"))?);
        }
        Ok(())
    }
}

impl Summary {
    pub(super) fn text(self, is_repeat: bool) -> String {
        let mut answer = json!({ "records": self.records });
        if is_repeat {
            answer["repeat"] = true.into();
        }
        if self.malformed > 0 {
            answer["malformed"] = self.malformed.into();
        }
        if !self.warnings.is_empty() {
            answer["warnings"] = self.warnings.into();
        }
        format!("{answer}\n")
    }

    fn count(&mut self, record: &[u8]) -> Result<(), Fault> {
        self.records += 1;
        let mut json = Jiter::new(record);
        match json.next_skip().and_then(|()| json.finish()) {
            Ok(()) if record.trim_ascii_start().starts_with(b"{") => {}
            Err(JiterError {
                error_type: JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded), ..
            }) => {
                return Err(Fault::too_large(format!("record {} is nested over {DEPTH} deep", self.records)));
            }
            _ => self.malformed += 1,
        }
        Ok(())
    }
}

async fn read(mut body: Body, share: &mut Share) -> Result<Bytes, Fault> {
    let too_large = || Fault::too_large(format!("the body is over {} MiB; send it in parts", BODY_BYTES >> 20));
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (started, mut bytes) = (Instant::now(), Vec::new());
    loop {
        let earned = Duration::from_secs(bytes.len() as u64 / LEAST_BYTES_PER_SECOND);
        let frame = timeout_at(Instant::now().min(started + earned) + STALL, body.frame()).await;
        let frame = frame.map_err(|_| Fault::new(StatusCode::REQUEST_TIMEOUT, "the body arrives too slowly"))?;
        let Some(frame) = frame else { break };
        let data = frame
            .map_err(|cause| Fault::bad(format!("cannot read the body: {cause}")))?
            .into_data()
            .unwrap_or_default();
        if bytes.len() + data.len() > BODY_BYTES {
            return Err(too_large());
        }
        share.grow(data.len())?;
        bytes.extend_from_slice(&data);
    }
    if bytes.is_empty() { Err(Fault::bad("the body is empty")) } else { Ok(bytes.into()) }
}

fn convert(body: Bytes, file_name: &str, stream: &Stream, share: &mut Share) -> Result<(Vec<Piece>, Summary), Fault> {
    let at = |line: u64, message: &str| if line == 0 { message.to_owned() } else { format!("line {line}: {message}") };
    let refused = |error: stylus_formats::Error| Fault::bad(at(error.line, &error.message));
    let mut reader = Reader::open(Cursor::new(body), file_name, &stream.target, Arrival::Sent).map_err(refused)?;
    let (mut pieces, mut summary, mut bytes) = (Vec::new(), Summary::default(), 0);
    loop {
        let mut piece = reader.read();
        let added = piece.bytes() + piece.records().len() * RECORD_OVERHEAD_BYTES;
        bytes += added;
        if bytes.max(reader.seen() as usize) > UNPACKED_BYTES {
            let most = UNPACKED_BYTES >> 20;
            return Err(Fault::too_large(format!(
                "the body is over {most} MiB once decompressed, or as records; send it in parts"
            )));
        }
        share.grow(added)?;
        for note in piece.notes.drain(..) {
            if note.is_left_out {
                return Err(Fault::too_large(at(note.line, note.message.trim_end_matches(", and was left out"))));
            }
            summary.warnings.extend((summary.warnings.len() < WARNINGS).then(|| at(note.line, &note.message)));
        }
        piece.records().try_for_each(|record| summary.count(record))?;
        let end = piece.end.take();
        pieces.extend((added > 0).then_some(piece));
        match end {
            None => {}
            Some(End::Stopped(error)) => return Err(refused(error)),
            // Such a body is in the wrong format, and has not merely a bad line.
            Some(End::Done) if summary.records > 0 && summary.malformed == summary.records => {
                let first = summary.warnings.first().map_or("", |warning| warning.as_str());
                let first = first.replace("; nodes reject it, and any others like it", "");
                return Err(Fault::bad(format!("no record in the body can be read. {first}")));
            }
            Some(End::Done) => return Ok((pieces, summary)),
        }
    }
}

fn with_advice(mut fault: Fault) -> Fault {
    if fault.status == StatusCode::BAD_REQUEST {
        fault.message += ". The body has no newline; `curl -d @FILE` drops them, and `--data-binary @FILE` keeps them";
    }
    fault
}
