//! Well-formed requests and batches: the fuzzer's seeds, and the listener's own tests start from them too.

use bytes::{BufMut, Bytes};
use stylus_client::batch::header::{self, Header, RecordTime};
use stylus_kafka_listener::protocol::messages::*;
use stylus_kafka_listener::protocol::protocol::{Encodable, Request, StrBytes};

/// The topic that the requests name.
pub const TOPIC: &str = "topic";
/// One record, whose value is "ab" twenty times.
const RECORD: &[u8] = b"\x5c\0\0\0\x01\x50abababababababababababababababababababab\0";
/// That record under each codec.
const COMPRESSED: [(u16, &[u8]); 5] = [
    (1, b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\x8b\x61\x60\x60\x60\x0c\x48\x4c\x22\x0e\x32\0\0\xc5\x1a\xa4\xe3\x2f\0\0\0"),
    (2, b"\x2f\x1c\x5c\0\0\0\x01\x50ab\x96\x02\0\0\0"),
    (2, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0\x0f\x2f\x1c\x5c\0\0\0\x01\x50ab\x96\x02\0\0\0"),
    (3, b"\x04\x22\x4d\x18\x60\x40\x82\x12\0\0\0\x8f\x5c\0\0\0\x01\x50ab\x02\0\x0f\x50abab\0\0\0\0\0"),
    (4, b"\x28\xb5\x2f\xfd\x20\x2f\x7d\0\0\x48\x5c\0\0\0\x01\x50ab\0\x01\0\x7b\x1c\x17"),
];

/// A batch around `count` records that are already encoded, and compressed if `attributes` say so.
pub fn batch(attributes: u16, count: u32, records: &[u8]) -> Vec<u8> {
    let mut batch = [&[0; header::BYTES], records].concat();
    let time = RecordTime(1000);
    Header { attributes, first_time: time, latest: time, sender: None, records: count }.seal(&mut batch);
    batch
}

/// The same batch, plain and then under each codec.
pub fn batches() -> Vec<Vec<u8>> {
    [(0, RECORD)].into_iter().chain(COMPRESSED).map(|(codec, records)| batch(codec, 1, records)).collect()
}

/// A message set of one message, in format 0 or 1.
pub fn message(format: u8, codec: u8, time: i64, value: &[u8]) -> Vec<u8> {
    let time = &time.to_be_bytes()[..8 * usize::from(format)];
    let mut set =
        [&[0; 16], &[format, codec][..], time, &[0xff; 4], &(value.len() as u32).to_be_bytes(), value].concat();
    reseal(&mut set);
    set
}

/// Gives a batch, or a set of one message, the length and the checksum that its bytes should have.
pub fn reseal(records: &mut [u8]) {
    let Some(format) = header::version(records).filter(|_| records.len() > 21) else { return };
    let length = records.len() as u32 - 12;
    records[8..12].copy_from_slice(&length.to_be_bytes());
    if format < 2 {
        let step = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
        let crc = !records[16..].iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step));
        records[12..16].copy_from_slice(&crc.to_be_bytes());
    } else {
        let crc = stylus_client::batch::checksum(&records[21..]);
        records[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}

/// A request with its header, and without the length that goes before it.
pub fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = Vec::new();
    header.with_client_id(Some("client".into())).encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// A request with its length.
pub fn frame(request: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(request.len() as u32);
    frame.put_slice(request);
    frame
}

/// Any of the protocol's kinds of name.
pub fn name<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn produce(topic: &str, partition: i32, records: impl Into<Bytes>) -> ProduceRequest {
    let data =
        produce_request::PartitionProduceData::default().with_index(partition).with_records(Some(records.into()));
    let topic = produce_request::TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// From each partition and offset, without waiting.
pub fn fetch(topic: &str, places: &[(i32, i64)]) -> FetchRequest {
    let partitions = places.iter().map(|&(partition, offset)| {
        let wanted = fetch_request::FetchPartition::default().with_partition(partition);
        wanted.with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
    });
    let topic = fetch_request::FetchTopic::default().with_topic(name(topic)).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

/// In partition 0.
pub fn list_offsets(topic: &str, time: i64) -> ListOffsetsRequest {
    let wanted = list_offsets_request::ListOffsetsPartition::default().with_timestamp(time);
    let topic = list_offsets_request::ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![wanted]);
    ListOffsetsRequest::default().with_topics(vec![topic])
}

pub fn metadata(topic: &str) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

pub fn create(topic: &str, partitions: i32, configs: &[(&str, &str)]) -> CreateTopicsRequest {
    let configs = configs.iter().map(|(key, value)| {
        create_topics_request::CreatableTopicConfig::default().with_name(name(key)).with_value(Some(name(value)))
    });
    let topic = create_topics_request::CreatableTopic::default().with_name(name(topic)).with_configs(configs.collect());
    CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(partitions).with_replication_factor(-1)])
}

pub fn grow(topic: &str, count: i32) -> CreatePartitionsRequest {
    let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(name(topic));
    CreatePartitionsRequest::default().with_topics(vec![topic.with_count(count)])
}

/// In partition 0, from a client that is no member of the group.
pub fn commit(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    let place = offset_commit_request::OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = offset_commit_request::OffsetCommitRequestTopic::default().with_name(name(topic));
    let topic = topic.with_partitions(vec![place.with_committed_metadata(Some("note".into()))]);
    OffsetCommitRequest::default().with_group_id(name(group)).with_topics(vec![topic])
}

/// Of partition 0.
pub fn delete_offset(group: &str, topic: &str) -> OffsetDeleteRequest {
    let topic = offset_delete_request::OffsetDeleteRequestTopic::default().with_name(name(topic));
    OffsetDeleteRequest::default()
        .with_group_id(name(group))
        .with_topics(vec![topic.with_partitions(vec![Default::default()])])
}

/// By a consumer of [`TOPIC`], with a session of 10 seconds and a rebalance time-out of 60.
pub fn join(group: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocols = protocols.iter().map(|protocol| {
        let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x05topic\xff\xff\xff\xff");
        join_group_request::JoinGroupRequestProtocol::default().with_name(name(protocol)).with_metadata(subscription)
    });
    let join = JoinGroupRequest::default().with_group_id(name(group)).with_protocol_type("consumer".into());
    join.with_session_timeout_ms(10_000).with_rebalance_timeout_ms(60_000).with_protocols(protocols.collect())
}

pub fn describe_configs(topic: &str) -> DescribeConfigsRequest {
    let resource = describe_configs_request::DescribeConfigsResource::default().with_resource_type(2);
    DescribeConfigsRequest::default().with_resources(vec![resource.with_resource_name(name(topic))])
}

pub fn replace_configs(topic: &str, key: &str, value: &str) -> AlterConfigsRequest {
    let config = alter_configs_request::AlterableConfig::default().with_name(name(key)).with_value(Some(name(value)));
    let resource = alter_configs_request::AlterConfigsResource::default().with_resource_type(2);
    AlterConfigsRequest::default()
        .with_resources(vec![resource.with_resource_name(name(topic)).with_configs(vec![config])])
}

/// A `value` of `None` deletes the setting.
pub fn amend_configs(topic: &str, key: &str, value: Option<&str>) -> IncrementalAlterConfigsRequest {
    let config = incremental_alter_configs_request::AlterableConfig::default().with_name(name(key));
    let config = config.with_config_operation(value.is_none().into()).with_value(value.map(name));
    let resource = incremental_alter_configs_request::AlterConfigsResource::default().with_resource_type(2);
    let resource = resource.with_resource_name(name(topic)).with_configs(vec![config]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// A request of any kind and version that the listener offers, with an item in each of its lists.
pub fn request(key: ApiKey, version: i16) -> Vec<u8> {
    let group = || name::<GroupId>("group");
    let since = |first: i16| usize::from(version >= first);
    match key {
        ApiKey::Produce if version < 3 => {
            let mut request = encode(3, &produce(TOPIC, 0, message(u8::from(version == 2), 0, 1000, b"value")));
            request[2..4].copy_from_slice(&version.to_be_bytes());
            // The transactional id.
            request.drain(16..18);
            request
        }
        ApiKey::Produce => encode(version, &produce(TOPIC, 0, batch(0, 1, RECORD))),
        ApiKey::Fetch => {
            let forgotten = fetch_request::ForgottenTopic::default().with_topic(name(TOPIC)).with_partitions(vec![1]);
            encode(version, &fetch(TOPIC, &[(0, 0)]).with_forgotten_topics_data(vec![forgotten; since(7)]))
        }
        ApiKey::ListOffsets => encode(version, &list_offsets(TOPIC, 1)),
        ApiKey::Metadata => encode(version, &metadata(TOPIC)),
        ApiKey::OffsetCommit => encode(version, &commit("group", TOPIC, 1)),
        ApiKey::OffsetFetch if version < 8 => {
            let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(name(TOPIC));
            let topics = Some(vec![topic.with_partition_indexes(vec![0])]);
            encode(version, &OffsetFetchRequest::default().with_group_id(group()).with_topics(topics))
        }
        ApiKey::OffsetFetch => {
            let topic = offset_fetch_request::OffsetFetchRequestTopics::default().with_name(name(TOPIC));
            let wanted = offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(group());
            let wanted = wanted.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
            encode(version, &OffsetFetchRequest::default().with_groups(vec![wanted]))
        }
        ApiKey::FindCoordinator => {
            encode(version, &FindCoordinatorRequest::default().with_coordinator_keys(vec![group().0; since(4)]))
        }
        ApiKey::JoinGroup => encode(version, &join("group", &["range"])),
        ApiKey::Heartbeat => encode(version, &HeartbeatRequest::default().with_group_id(group())),
        ApiKey::LeaveGroup => {
            let members = vec![Default::default(); since(3)];
            encode(version, &LeaveGroupRequest::default().with_group_id(group()).with_members(members))
        }
        ApiKey::SyncGroup => encode(
            version,
            &SyncGroupRequest::default().with_group_id(group()).with_assignments(vec![Default::default()]),
        ),
        ApiKey::DescribeGroups => encode(version, &DescribeGroupsRequest::default().with_groups(vec![group()])),
        ApiKey::ListGroups => {
            let request = ListGroupsRequest::default().with_states_filter(vec!["Empty".into(); since(4)]);
            encode(version, &request.with_types_filter(vec!["classic".into(); since(5)]))
        }
        ApiKey::SaslHandshake => encode(version, &SaslHandshakeRequest::default().with_mechanism(name("PLAIN"))),
        ApiKey::SaslAuthenticate => {
            encode(version, &SaslAuthenticateRequest::default().with_auth_bytes("\0a\0b".into()))
        }
        ApiKey::ApiVersions => encode(version, &ApiVersionsRequest::default()),
        ApiKey::CreateTopics => {
            let mut request = create("another", -1, &[("retention.ms", "1000")]);
            let assignment = create_topics_request::CreatableReplicaAssignment::default();
            request.topics[0].assignments.push(assignment.with_broker_ids(vec![BrokerId(0)]));
            encode(version, &request)
        }
        ApiKey::DeleteTopics => {
            let topic = delete_topics_request::DeleteTopicState::default().with_name(Some(name("another")));
            let request = DeleteTopicsRequest::default().with_topics(vec![topic; since(6)]);
            encode(version, &request.with_topic_names(vec![name("another"); 1 - since(6)]))
        }
        ApiKey::InitProducerId => encode(version, &InitProducerIdRequest::default().with_transactional_id(None)),
        ApiKey::DescribeConfigs => {
            let mut request = describe_configs(TOPIC).with_include_synonyms(true);
            request.resources[0].configuration_keys = Some(vec!["retention.ms".into()]);
            encode(version, &request)
        }
        ApiKey::AlterConfigs => encode(version, &replace_configs(TOPIC, "retention.bytes", "100000")),
        ApiKey::CreatePartitions => {
            let mut request = grow(TOPIC, 2);
            let assignment = create_partitions_request::CreatePartitionsAssignment::default();
            request.topics[0].assignments = Some(vec![assignment.with_broker_ids(vec![BrokerId(0)])]);
            encode(version, &request)
        }
        ApiKey::DeleteGroups => encode(version, &DeleteGroupsRequest::default().with_groups_names(vec![group()])),
        ApiKey::IncrementalAlterConfigs => encode(version, &amend_configs(TOPIC, "retention.ms", Some("5000"))),
        ApiKey::OffsetDelete => encode(version, &delete_offset("group", TOPIC)),
        ApiKey::DescribeCluster => encode(version, &DescribeClusterRequest::default()),
        _ => panic!("there is no sample of {key:?}"),
    }
}
