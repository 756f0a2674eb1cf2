//! The answer to a fetch. kafka-protocol would copy the records into its frame, so it encodes the answer without them,
//! and they are spliced in. They are the last field of a partition, and a partition is the last field of its topic.

use std::io;

use bytes::BufMut;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::Encodable;

use super::{Envelope, Parts};

/// From this version a length is a varint, and each structure ends with its count of tagged fields.
const FLEXIBLE: i16 = 12;

/// `response` has no tagged fields, and empty records in each partition. `records` holds theirs, in order.
pub fn frame(envelope: Envelope, response: &FetchResponse, records: Vec<Parts>) -> io::Result<Parts> {
    let (bare, version) = (envelope.frame(response)?, envelope.version);
    let (mut body, mut from) = (Parts::default(), size_of::<i32>());
    for (end, records) in ends(response, version, bare.len())?.into_iter().zip(records) {
        body.copy(&bare[from..end - length(0, version).len()]);
        body.copy(&length(records.len(), version));
        body.append(records);
        from = end;
    }
    body.copy(&bare[from..]);
    let mut frame = Parts::default();
    frame.copy(&i32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes());
    frame.append(body);
    Ok(frame)
}

/// Where each partition's records end, in a frame of `bytes`.
fn ends(response: &FetchResponse, version: i16, bytes: usize) -> io::Result<Vec<usize>> {
    let tags = usize::from(version >= FLEXIBLE);
    let (mut ends, mut topic_end) = (Vec::new(), bytes - tags);
    for topic in response.responses.iter().rev() {
        let mut end = topic_end - tags;
        for partition in topic.partitions.iter().rev() {
            ends.push(end - tags);
            end -= partition.compute_size(version).map_err(io::Error::other)?;
        }
        topic_end -= topic.compute_size(version).map_err(io::Error::other)?;
    }
    ends.reverse();
    Ok(ends)
}

fn length(bytes: usize, version: i16) -> Vec<u8> {
    let mut field = Vec::new();
    if version < FLEXIBLE {
        field.put_u32(bytes as u32);
        return field;
    }
    // Zero would stand for null.
    let mut left = bytes + 1;
    while left >= 0x80 {
        field.push(left as u8 | 0x80);
        left >>= 7;
    }
    field.push(left as u8);
    field
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{ApiKey, TopicName};

    use super::*;
    use crate::wire::Api;

    #[tokio::test]
    async fn a_spliced_frame_is_the_one_that_the_library_encodes() {
        let sizes: [&[usize]; 4] = [&[0, 126, 127], &[], &[20_000], &[3, 70_000, 0]];
        let records = |size: usize| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>();
        let response = |fill: &dyn Fn(usize) -> Bytes| {
            let topic = |sizes: &[usize]| {
                let partitions = sizes.iter().map(|&size| PartitionData::default().with_records(Some(fill(size))));
                let name = TopicName("t".repeat(sizes.len()).into());
                FetchableTopicResponse::default().with_topic(name).with_partitions(partitions.collect())
            };
            FetchResponse::default().with_responses(sizes.map(topic).into())
        };
        for version in Api::find(ApiKey::Fetch as i16).unwrap().versions.clone() {
            let envelope = Envelope { key: ApiKey::Fetch, version, correlation_id: 7 };
            let parts = sizes.concat().into_iter().map(|size| records(size).into()).collect();
            let mut sent = Vec::new();
            frame(envelope, &response(&|_| Bytes::new()), parts).unwrap().send(&mut sent).await.unwrap();
            assert_eq!(sent, envelope.frame(&response(&|size| records(size).into())).unwrap(), "version {version}");
        }
    }
}
