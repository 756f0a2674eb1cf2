//! Logging in, and what each right allows.

use std::time::Duration;

use kafka_protocol::ResponseError::{
    GroupAuthorizationFailed, IllegalSaslState, SaslAuthenticationFailed, TopicAuthorizationFailed,
    UnsupportedSaslMechanism,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DeleteGroupsRequest, DeleteTopicsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use stylus_broker::gate::{Gate, Tokens};
use tokio::time::{Instant, sleep};

use crate::fuzz::offered;
use crate::fuzz::samples::{self, TOPIC, frame, name};
use crate::rig::{Client, Rig, batch, result};

async fn guarded() -> Rig {
    let mut rig = Rig::inline().await;
    let tokens = Tokens::new(&Tokens::parse("read r\nwrite w\nadmin a").unwrap());
    rig.listener = rig.listener.behind(Gate { tokens, identity: None });
    rig
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(name(mechanism))
}

async fn log_in(rig: &mut Rig, message: &str) -> (Client, i16) {
    let mut client = rig.pipe();
    assert_eq!(client.call(3, &ApiVersionsRequest::default()).await.error_code, 0);
    assert_eq!(client.call(1, &handshake("PLAIN")).await.error_code, 0);
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into());
    let code = client.call(2, &request).await.error_code;
    (client, code)
}

#[test]
fn nothing_is_served_before_a_log_in() {
    let offered = offered();
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
        let (mut rig, start) = (guarded().await, Instant::now());
        let others = offered.into_iter().filter(|(key, _)| ![ApiKey::ApiVersions, ApiKey::SaslHandshake].contains(key));
        for bytes in others.map(|(key, version)| frame(&samples::request(key, version))).chain([vec![0, 0, 16, 1]]) {
            let mut client = rig.pipe();
            client.write(&bytes).await;
            assert_eq!(client.read().await, None);
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(rig.native().streams().await.unwrap()[0].partitions[0].end.0, 0);
    });
}

#[tokio::test(start_paused = true)]
async fn a_wrong_token_or_mechanism_is_told_and_dropped() {
    let mut rig = guarded().await;
    for message in ["\0ann\0x", "\0a\0", "a", "a\0a", "\0ann\0a\0", ""] {
        let (mut client, code) = log_in(&mut rig, message).await;
        assert_eq!((result(code), client.read().await), (Err(SaslAuthenticationFailed), None), "{message:?}");
    }
    let mut client = rig.pipe();
    let answer = client.call(1, &handshake("SCRAM-SHA-256")).await;
    assert_eq!((result(answer.error_code), answer.mechanisms), (Err(UnsupportedSaslMechanism), vec!["PLAIN".into()]));
    assert_eq!(client.read().await, None);

    for (token, answer) in [("x", None), ("r", Some(Default::default()))] {
        let mut old = rig.pipe();
        old.call(0, &handshake("PLAIN")).await;
        old.write(&frame(format!("\0ann\0{token}").as_bytes())).await;
        assert_eq!(old.read().await, answer);
    }
    let (mut reader, _) = log_in(&mut rig, "\0ann\0r").await;
    assert_eq!(result(reader.call(1, &handshake("PLAIN")).await.error_code), Err(IllegalSaslState));
}

#[tokio::test(start_paused = true)]
async fn asking_for_versions_wins_a_stranger_no_time() {
    let mut rig = guarded().await;
    let ((mut reader, _), mut stranger, start) = (log_in(&mut rig, "\0ann\0r").await, rig.pipe(), Instant::now());
    loop {
        stranger.send(0, &ApiVersionsRequest::default()).await;
        if stranger.read().await.is_none() || start.elapsed().as_secs() > 60 {
            break;
        }
        sleep(Duration::from_secs(3)).await;
    }
    assert_eq!(start.elapsed().as_secs(), 12);
    assert_eq!((reader.read().await, start.elapsed().as_secs()), (None, 600));
}

#[tokio::test(start_paused = true)]
async fn each_request_needs_its_right() {
    let mut rig = guarded().await;
    for (token, allowed) in [("r", 1), ("w", 3), ("a", 9)] {
        let (mut client, _) = log_in(&mut rig, &format!("\0ann\0{token}")).await;
        client.call(12, &samples::metadata(&format!("asked-{token}"))).await;
        assert_eq!(rig.broker.view().summary(&format!("asked-{token}")).is_some(), token != "r");
        let groups = DeleteGroupsRequest::default().with_groups_names(vec![name("w")]);
        let codes = [
            client.call(8, &samples::commit(token, TOPIC, 0)).await.topics[0].partitions[0].error_code,
            client.produce(0, batch(&[token])).await.map_or_else(|error| error.code(), |_| 0),
            client.call(7, &samples::create(token, 1, &[])).await.topics[0].error_code,
            client.call(3, &samples::grow(TOPIC, 3)).await.results[0].error_code,
            client.call(2, &samples::replace_configs(TOPIC, "retention.ms", "1000")).await.responses[0].error_code,
            client.call(1, &samples::amend_configs(TOPIC, "retention.ms", None)).await.responses[0].error_code,
            client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("w")])).await.responses[0]
                .error_code,
            client.call(0, &samples::delete_offset("r", TOPIC)).await.error_code,
            client.call(2, &groups).await.results[0].error_code,
        ];
        let refusal = |at| if at < 7 { TopicAuthorizationFailed } else { GroupAuthorizationFailed };
        assert_eq!(codes.map(result), std::array::from_fn(|at| if at < allowed { Ok(()) } else { Err(refusal(at)) }));
    }
    assert_eq!(log_in(&mut rig, "\0ann\0r").await.0.consume(0).await, ["w", "a"]);
}
