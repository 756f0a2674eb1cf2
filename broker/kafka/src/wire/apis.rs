//! The requests that the listener answers: their versions, and their shapes in those versions.

use std::io;
use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use super::invalid;
use super::shape::Field::{self, Blob, Fixed, List, Since, Text, Until, Values};

const FLAG: Field = Fixed(1);
const INT8: Field = Fixed(1);
const INT16: Field = Fixed(2);
const INT32: Field = Fixed(4);
const INT64: Field = Fixed(8);
const UUID: Field = Fixed(16);
const INT32S: Field = Values(&INT32);
const TEXTS: Field = Values(&Text);
/// Topics, each with the numbers of some partitions.
const PARTITIONS: Field = List(&[Text, INT32S]);

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub fields: &'static [Field],
}

const fn api(key: ApiKey, versions: RangeInclusive<i16>, fields: &'static [Field]) -> Api {
    Api { key, versions, fields }
}

/// In order of key. Fields are in the order of kafka-protocol's structures.
pub static APIS: &[Api] = &[
    // From 0, or older releases of librdkafka turn compression off.
    api(ApiKey::Produce, 0..=11, &[Since(3, &Text), INT16, INT32, List(&[Text, List(&[INT32, Blob])])]),
    api(
        ApiKey::Fetch,
        4..=12,
        &[
            Fixed(4 + 4 + 4 + 4 + 1),
            Since(7, &Fixed(4 + 4)),
            List(&[Text, List(&[INT32, Since(9, &INT32), INT64, Since(12, &INT32), Since(5, &INT64), INT32])]),
            Since(7, &PARTITIONS),
            Since(11, &Text),
        ],
    ),
    api(ApiKey::ListOffsets, 1..=7, &[INT32, Since(2, &INT8), List(&[Text, List(&[INT32, Since(4, &INT32), INT64])])]),
    api(
        ApiKey::Metadata,
        0..=12,
        &[List(&[Since(10, &UUID), Text]), Since(4, &FLAG), Since(8, &Until(10, &FLAG)), Since(8, &FLAG)],
    ),
    api(
        ApiKey::OffsetCommit,
        2..=8,
        &[
            Text,
            INT32,
            Text,
            Since(7, &Text),
            Until(4, &INT64),
            List(&[Text, List(&[INT32, INT64, Since(6, &INT32), Text])]),
        ],
    ),
    api(
        ApiKey::OffsetFetch,
        1..=8,
        &[Until(7, &Text), Until(7, &PARTITIONS), Since(8, &List(&[Text, PARTITIONS])), Since(7, &FLAG)],
    ),
    api(ApiKey::FindCoordinator, 0..=4, &[Until(3, &Text), Since(1, &INT8), Since(4, &TEXTS)]),
    api(
        ApiKey::JoinGroup,
        0..=9,
        &[Text, INT32, Since(1, &INT32), Text, Since(5, &Text), Text, List(&[Text, Blob]), Since(8, &Text)],
    ),
    api(ApiKey::Heartbeat, 0..=4, &[Text, INT32, Text, Since(3, &Text)]),
    api(ApiKey::LeaveGroup, 0..=5, &[Text, Until(2, &Text), Since(3, &List(&[Text, Text, Since(5, &Text)]))]),
    api(
        ApiKey::SyncGroup,
        0..=5,
        &[Text, INT32, Text, Since(3, &Text), Since(5, &Text), Since(5, &Text), List(&[Text, Blob])],
    ),
    api(ApiKey::DescribeGroups, 0..=5, &[TEXTS, Since(3, &FLAG)]),
    api(ApiKey::ListGroups, 0..=5, &[Since(4, &TEXTS), Since(5, &TEXTS)]),
    api(ApiKey::SaslHandshake, 0..=1, &[Text]),
    api(ApiKey::ApiVersions, 0..=4, &[Since(3, &Text), Since(3, &Text)]),
    api(
        ApiKey::CreateTopics,
        2..=7,
        &[List(&[Text, INT32, INT16, List(&[INT32, INT32S]), List(&[Text, Text])]), INT32, FLAG],
    ),
    api(ApiKey::DeleteTopics, 1..=6, &[Since(6, &List(&[Text, UUID])), Until(5, &TEXTS), INT32]),
    api(ApiKey::InitProducerId, 0..=4, &[Text, INT32, Since(3, &Fixed(8 + 2))]),
    api(ApiKey::DescribeConfigs, 1..=4, &[List(&[INT8, Text, TEXTS]), FLAG, Since(3, &FLAG)]),
    api(ApiKey::AlterConfigs, 0..=2, &[List(&[INT8, Text, List(&[Text, Text])]), FLAG]),
    api(ApiKey::SaslAuthenticate, 0..=2, &[Blob]),
    api(ApiKey::CreatePartitions, 0..=3, &[List(&[Text, INT32, List(&[INT32S])]), INT32, FLAG]),
    api(ApiKey::DeleteGroups, 0..=2, &[TEXTS]),
    api(ApiKey::IncrementalAlterConfigs, 0..=1, &[List(&[INT8, Text, List(&[Text, INT8, Text])]), FLAG]),
    api(ApiKey::OffsetDelete, 0..=0, &[Text, List(&[Text, List(&[INT32])])]),
    api(ApiKey::DescribeCluster, 0..=2, &[FLAG, Since(1, &INT8), Since(2, &FLAG)]),
];

impl Api {
    pub fn find(key: i16) -> io::Result<&'static Self> {
        let unknown = || invalid(format!("it sent a request with the key {key}, which the broker does not offer"));
        APIS.iter().find(|api| api.key as i16 == key).ok_or_else(unknown)
    }
}
