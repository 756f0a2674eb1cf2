//! Appending records. Whatever `acks` says, an answer is sent only once they are durable.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse};
use stylus_broker::store::{Outcome, Write};
use stylus_client::Offset;
use stylus_client::access::Right;
use stylus_client::message::Response;
use stylus_client::protocol::{Append, PartitionId};

use super::{Answer, Call, partition, signed, text};
use crate::budget;
use crate::fault::{self, Fault};
use crate::limits::{BATCH_BYTES, ROUND_BYTES, USUAL_FRAME_BYTES};
use crate::records::intake;

/// The first version that kafka-protocol knows. Those before it differ only in lacking fields.
const FIRST_KNOWN_VERSION: i16 = 3;
const NULL_STRING: &[u8] = &[0xff; 2];

/// What is left of a request: its batches, or why they are refused.
type Parts = VecDeque<Result<Append, Fault>>;

/// Some of a request's batches, as they will be stored.
#[derive(Default)]
struct Round {
    writes: Vec<Write>,
    /// One for each part that was taken. Those without a fault have a write.
    verdicts: Vec<Result<(), Fault>>,
    bytes: usize,
}

/// Ids are drawn at random, so they need no write, and stay unique whatever becomes of the log. A producer that asks
/// for a new epoch gets a new id, as it does from Kafka.
pub fn init(request: &InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match request.transactional_id.as_ref().filter(|id| !id.is_empty()) {
        Some(_) => response.with_error_code(Fault::no_transactions().code()).with_producer_epoch(-1),
        None => response.with_producer_id(fastrand::i64(0..).into()),
    }
}

/// Returns once the batches are queued for the disk. The future that it returns gives the answer.
pub async fn produce(call: Call, body: Option<Bytes>) -> io::Result<impl Future<Output = io::Result<Answer>> + Send> {
    let body = body.unwrap_or_default();
    let is_large = body.len() > USUAL_FRAME_BYTES;
    let request: ProduceRequest = match call.version() {
        FIRST_KNOWN_VERSION.. => call.decode(body)?,
        _ => call.decode_as([NULL_STRING, &body].concat().into(), FIRST_KNOWN_VERSION)?,
    };
    let acks = request.acks;
    let (mut response, mut parts) = split(request, call.may(Right::Write));
    let (mut verdicts, mut queued) = (Vec::new(), Vec::new());
    let may_grow = parts.iter().flatten().any(|append| intake::may_grow(&append.batch));
    let broker = &call.session.broker;
    while !parts.is_empty() {
        let reserved = if may_grow { ROUND_BYTES + BATCH_BYTES } else { 0 };
        let mut memory = call.session.budgets.inflated.reserve(reserved).await?;
        let round;
        // The memory goes along, since the work would outlive a connection that is closed.
        let work = move || {
            let round = Round::take(&mut parts, if may_grow { ROUND_BYTES } else { usize::MAX })?;
            budget::shrink(&mut memory, round.bytes);
            io::Result::Ok((round, parts, memory))
        };
        (round, parts, memory) =
            if may_grow || is_large { broker.blocking(|_| work()).await.map_err(io::Error::other)?? } else { work()? };
        verdicts.extend(round.verdicts);
        queued.push(broker.submit(round.writes, &if may_grow { Arc::new(memory) } else { call.frame_memory.clone() }));
    }

    Ok(async move {
        let mut outcomes = Vec::new();
        for round in queued {
            outcomes.extend(round.await);
        }
        let mut outcomes = outcomes.into_iter();
        let mut results = verdicts.into_iter().map(|verdict| verdict.and_then(|()| offset(outcomes.next())));
        let mut closes = None;
        for topic in &mut response.responses {
            for (answer, result) in topic.partition_responses.iter_mut().zip(&mut results) {
                // Without answers, a closed connection is the only sign of trouble that a client gets.
                if let Some(fault) =
                    result.as_ref().err().filter(|it| acks == 0 || it.error == ResponseError::InvalidRecord)
                {
                    closes = Some(format!("its records were refused: {}", fault.message));
                }
                fill(&call, &partition(&topic.name, answer.index), answer, &result);
            }
        }
        let answer = match call.version() {
            _ if acks == 0 => Answer::default(),
            FIRST_KNOWN_VERSION.. => call.reply(&response)?,
            _ => call.session.send(early_frame(&call, &response)?)?,
        };
        Ok(Answer { closes, ..answer })
    })
}

/// An answer with a place for each partition, and their batches in the same order.
fn split(request: ProduceRequest, permission: Result<(), Fault>) -> (ProduceResponse, Parts) {
    let refusal = match request.acks {
        _ if request.transactional_id.is_some_and(|id| !id.is_empty()) => Some(Fault::no_transactions()),
        -1..=1 => permission.err(),
        _ => Some(Fault::new(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or all")),
    };
    let (mut response, mut parts) = (ProduceResponse::default(), Parts::new());
    for topic in request.topic_data {
        let mut answers = Vec::new();
        for data in topic.partition_data {
            let to = partition(&topic.name, data.index);
            answers.push(PartitionProduceResponse::default().with_index(data.index));
            parts.push_back(match &refusal {
                Some(fault) => Err(fault.clone()),
                None => Ok(Append { to, batch: data.records.unwrap_or_default() }),
            });
        }
        // A copy of the name, or the answer would keep the whole frame in memory.
        let name = text(topic.name.as_str()).into();
        response.responses.push(TopicProduceResponse::default().with_name(name).with_partition_responses(answers));
    }
    (response, parts)
}

impl Round {
    /// Takes parts until their batches come to `most_bytes`.
    fn take(parts: &mut Parts, most_bytes: usize) -> io::Result<Self> {
        let mut round = Self::default();
        while round.bytes < most_bytes
            && let Some(part) = parts.pop_front()
        {
            let taken = match part {
                Ok(Append { to, batch }) => intake::take(batch)?.map(|batch| Append { to, batch }),
                Err(fault) => Err(fault),
            };
            round.verdicts.push(taken.map(|append| {
                round.bytes += append.batch.len();
                round.writes.push(Write::Append(append));
            }));
        }
        Ok(round)
    }
}

fn offset(outcome: Option<Outcome>) -> Result<Offset, Fault> {
    match outcome.transpose()? {
        Some(Response::Offset(offset)) => Ok(offset),
        _ => Err(Fault::new(ResponseError::UnknownServerError, "the broker gave the batch no offset")),
    }
}

fn fill(call: &Call, of: &PartitionId, answer: &mut PartitionProduceResponse, result: &Result<Offset, Fault>) {
    (answer.error_code, answer.error_message) = fault::fields(result);
    answer.base_offset = result.as_ref().map_or(-1, |offset| signed(*offset));
    answer.log_start_offset = call.view().extent(of).map_or(-1, |extent| signed(extent.start));
}

/// Versions 0 to 2. Version 1 adds the throttle time, and version 2 the time of the append.
fn early_frame(call: &Call, response: &ProduceResponse) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    body.put_u32(response.responses.len() as u32);
    for topic in &response.responses {
        body.put_u16(topic.name.len() as u16);
        body.put_slice(topic.name.as_bytes());
        body.put_u32(topic.partition_responses.len() as u32);
        for answer in &topic.partition_responses {
            body.put_i32(answer.index);
            body.put_i16(answer.error_code);
            body.put_i64(answer.base_offset);
            if call.version() >= 2 {
                body.put_i64(answer.log_append_time_ms);
            }
        }
    }
    if call.version() >= 1 {
        body.put_i32(response.throttle_time_ms);
    }
    Ok([call.envelope.begin(body.len())?, body].concat())
}
