//! All that is advertised works, and clients are told where to go.

use kafka_protocol::ResponseError::{TransactionalIdAuthorizationFailed, UnsupportedVersion};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, FindCoordinatorRequest, InitProducerIdRequest};
use stylus_broker::Options;
use stylus_kafka_listener::{Address, Listener};
use tokio::runtime;

use crate::fuzz::offered;
use crate::fuzz::samples::{self, TOPIC, name};
use crate::rig::{Client, Rig, batch, offset, result};

#[test]
fn every_version_that_is_offered_is_answered_and_documented() {
    let offered = offered();
    runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut rig = Rig::inline().await;
        let mut client = rig.pipe();
        for (id, &(key, version)) in (1_i32..).zip(&offered) {
            let mut request = samples::request(key, version);
            request[4..8].copy_from_slice(&id.to_be_bytes());
            client.write(&samples::frame(&request)).await;
            let answer = client.read().await.unwrap_or_else(|| panic!("{key:?} {version} was not answered"));
            assert_eq!(answer[..4], id.to_be_bytes());
        }
        assert_eq!(client.consume(0).await.len(), offered.iter().filter(|(key, _)| *key == ApiKey::Produce).count());
    });
    let manual = include_str!("../../../../docs/kafka-clients.md");
    for versions in offered.chunk_by(|a, b| a.0 == b.0) {
        let ((key, first), (_, last)) = (versions[0], versions[versions.len() - 1]);
        let row =
            if first == last { format!("| {key:?} | {first} |") } else { format!("| {key:?} | {first} to {last} |") };
        assert!(manual.contains(&row), "the manual lacks {row}");
    }
}

#[tokio::test]
async fn a_newer_client_is_told_which_versions_to_use() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    client.write(&samples::frame(b"\0\x12\0\x63\0\0\0\x01whatever version 99 holds")).await;
    let answer = client.receive::<ApiVersionsRequest>(0).await;
    assert_eq!(result(answer.error_code), Err(UnsupportedVersion));
    let newest = answer.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap().max_version;
    assert_eq!(client.call(newest, &ApiVersionsRequest::default()).await.error_code, 0);
}

#[tokio::test]
async fn clients_are_sent_to_the_advertised_address_or_else_the_one_that_they_used() {
    let mut rig = Rig::new(Options::default()).await;
    for advertised in [None, Some("broker.example:19092"), Some("[::1]:9")] {
        rig.listener = Listener::new(rig.broker.clone(), advertised.map(|text| text.parse().unwrap()));
        let address = rig.listen().await;
        let mut client = Client::to(address).await;
        let expected = advertised.map_or(address.to_string(), |text| text.replace(['[', ']'], ""));
        let broker = client.call(12, &samples::metadata(TOPIC)).await.brokers.remove(0);
        assert_eq!(format!("{}:{}", broker.host, broker.port), expected);
        let coordinator = client.call(3, &FindCoordinatorRequest::default().with_key("group".into())).await;
        assert_eq!(format!("{}:{}", coordinator.host, coordinator.port), expected);
    }
    assert_eq!("[::1]:9".parse::<Address>().unwrap().to_string(), "[::1]:9");
    for text in ["host", "host:", ":9092", "host:0", "host:65536", "::1:9092", "kafka://host:1", "0.0.0.0:1", "[::]:1"]
    {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}

#[tokio::test]
async fn a_transactional_client_is_refused_at_each_step_that_it_may_take_first() {
    let mut rig = Rig::new(Options::default()).await;
    let mut client = rig.connect().await;
    let find = FindCoordinatorRequest::default().with_key_type(1).with_coordinator_keys(vec!["id".into()]);
    let found = client.call(4, &find).await.coordinators.remove(0);
    assert_eq!(result(found.error_code), Err(TransactionalIdAuthorizationFailed));
    assert!(found.error_message.unwrap().contains("does not support transactions"));
    let init = client.call(4, &InitProducerIdRequest::default().with_transactional_id(Some(name("id")))).await;
    assert_eq!(result(init.error_code), Err(TransactionalIdAuthorizationFailed));
    let produce = samples::produce(TOPIC, 0, batch(&["a"])).with_transactional_id(Some(name("id")));
    assert_eq!(offset(&client.call(11, &produce).await), Err(TransactionalIdAuthorizationFailed));
    assert!(client.consume(0).await.is_empty());
}
