//! librdkafka on the Kafka port, with SASL and TLS. The listener's own tests cover each request's right.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};
use stylus_tests::wait;

use super::{READ, Server, TLS, WRITE, project};
use crate::support::pipeline::source;

const MOMENT: Duration = Duration::from_millis(100);

#[tokio::test(flavor = "multi_thread")]
async fn a_kafka_client_needs_tls_and_a_token_with_the_right() {
    let project = project(&source(1), "127.0.0.1");
    let server = Server::start(&project, "0.0.0.0", &format!("run --tokens tokens {TLS}"));
    let config = |protocol: &str, token: &str| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &server.kafka).set("security.protocol", protocol);
        config.set("sasl.mechanism", "PLAIN").set("sasl.username", "ann").set("sasl.password", token);
        config.set("ssl.ca.location", project.path("ca.pem").to_string_lossy());
        config.set("group.id", "readers").set("auto.offset.reset", "earliest").clone()
    };
    let produce = async |token, value: &str| {
        let producer: FutureProducer = config("SASL_SSL", token).create().unwrap();
        let sent = producer.send(FutureRecord::<(), _>::to("events").payload(value), wait::PATIENCE).await;
        sent.map(drop).map_err(|(error, _)| error.rdkafka_error_code().unwrap())
    };
    let large = "x".repeat(500_000);
    assert_eq!(produce(READ, "refused").await, Err(RDKafkaErrorCode::TopicAuthorizationFailed));
    assert_eq!(produce(WRITE, &large).await, Ok(()));
    let consumer = |protocol, token| {
        let consumer: BaseConsumer = config(protocol, token).create().unwrap();
        consumer.subscribe(&["events"]).unwrap();
        consumer
    };
    let reader = consumer("SASL_SSL", READ);
    let first = wait::until_some("a record", || reader.poll(MOMENT)?.ok()).unwrap();
    assert!(first.payload() == Some(large.as_bytes()));

    for (protocol, token, why) in [
        ("SASL_SSL", "another", "the password is not a token"),
        ("SSL", READ, "it has not logged in"),
        ("SASL_PLAINTEXT", READ, "it does not speak TLS"),
    ] {
        let stranger = consumer(protocol, token);
        let is_refused = || {
            assert!(!matches!(stranger.poll(MOMENT), Some(Ok(_))), "{protocol} was served");
            server.process.log().contains(why)
        };
        wait::until(why, is_refused).unwrap();
    }
}
