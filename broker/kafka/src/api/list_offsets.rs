//! The offset of a partition's start, of its end, or of a time.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use stylus_broker::store::View;
use stylus_client::batch::header::RecordTime;
use stylus_client::protocol::{Fetch, PartitionId};
use stylus_client::{Error, Offset};

use super::{Call, partition, signed};
use crate::fault::Fault;
use crate::records::outflow;

const END: i64 = -1;
const START: i64 = -2;
const GREATEST_TIME: i64 = -3;

type Found = Option<(Offset, RecordTime)>;

pub async fn answer(call: &Call, request: ListOffsetsRequest) -> io::Result<ListOffsetsResponse> {
    let (mut searched, mut topics) = (BTreeSet::new(), Vec::new());
    for topic in request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let (of, time) = (partition(&topic.name, wanted.partition_index), wanted.timestamp);
            // A search may read a whole batch, so each takes a turn of its own, and none is made twice.
            let found = if matches!(time, END | START) || call.view().extent(&of).is_none() {
                find(call.view(), &of, time)
            } else if searched.insert(of.clone()) {
                call.read(&call.session.budgets.searches, move |view| find(view, &of, time)).await?
            } else {
                Err(Fault::new(ResponseError::InvalidRequest, "the request names this partition twice"))
            };
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            partitions.push(match found {
                Ok(Some((offset, time))) => answer.with_offset(signed(offset)).with_timestamp(time.0),
                Ok(None) => answer,
                Err(fault) => answer.with_error_code(fault.code()),
            });
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    Ok(ListOffsetsResponse::default().with_topics(topics))
}

fn find(view: &View, of: &PartitionId, time: i64) -> Result<Found, Fault> {
    let extent = view.extent(of).ok_or_else(Fault::no_topic)?;
    match time {
        END => Ok(Some((extent.end, RecordTime::UNSET))),
        START => Ok(Some((extent.start, RecordTime::UNSET))),
        GREATEST_TIME => Ok(view.latest(of)?.map(|time| first_reaching(view, of, time)).transpose()?.flatten()),
        0.. => Ok(first_reaching(view, of, RecordTime(time))?),
        _ => Err(Fault::new(ResponseError::UnsupportedVersion, "this broker has no tiered storage")),
    }
}

fn first_reaching(view: &View, of: &PartitionId, time: RecordTime) -> Result<Found, Error> {
    while let Some(offset) = view.batch_reaching(of, time)? {
        match view.fetch(&Fetch { from: of.clone(), offset, max_bytes: 0, wait: Duration::ZERO }) {
            // Retention took the batch just now.
            Err(Error::Expired { .. }) => {}
            read => return Ok(outflow::first_reaching(&read?.batches, time)),
        }
    }
    Ok(None)
}
