//! What each right allows on the native port.

use std::sync::Arc;
use std::time::Duration;

use stylus_broker::Options;
use stylus_broker::disk::Memory;
use stylus_broker::gate::{Gate, Tokens};
use stylus_client::network::Tcp;
use stylus_client::protocol::{Reader, Report, Retention, StreamConfig};
use stylus_client::{Client, Epoch, Error};
use tokio::net::TcpListener;

use crate::rig::{append, assert_refused, config, fetch, id, produce};
use crate::serving::in_process;

/// Clients with no token, a wrong one, and each right in turn.
async fn clients() -> [Client; 5] {
    let (broker, own) = in_process(&Memory::new(), Options::default()).await;
    own.create(config("journal")).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let gate = Gate { tokens: Tokens::new(&Tokens::parse("read r\nwrite w\nadmin a").unwrap()), identity: None };
    tokio::spawn(async move { broker.serve_behind(listener, gate).await });
    ["", "x", "r", "w", "a"].map(|token| Client::with_token(Arc::new(Tcp), &address, token.parse().ok(), None))
}

#[tokio::test]
async fn each_request_needs_its_right() {
    let journal = || id("journal", 0);
    let reader = Reader { journal: journal(), pipeline: "p".into(), node: "n".into(), reads: vec![], needs: vec![] };
    for (client, allowed) in clients().await.into_iter().zip([0_u64, 0, 5, 10, 11]) {
        let outcomes = [
            client.streams().await.map(drop),
            client.fetch(fetch(id("in", 0), 0, Duration::ZERO)).await.map(drop),
            client.readers().await.map(drop),
            client.group_lags().await.map(drop),
            client.create(config("in")).await.map(drop),
            client.create(config("new")).await.map(drop),
            client.commit(produce(allowed, 0, vec![append("in", 0, &["x"])])).await,
            client.register(reader.clone()).await,
            client.claim(journal()).await.map(drop),
            client
                .report(Report {
                    journal: journal(),
                    epoch: Epoch(allowed.max(9) - 9),
                    checkpointed: None,
                    upload: None,
                })
                .await,
            client.forget(journal()).await.map(drop),
        ];
        let (done, denied) = outcomes.split_at(allowed as usize);
        assert!(done.iter().all(Result::is_ok), "{outcomes:?}");
        assert!(denied.iter().all(|outcome| matches!(outcome, Err(Error::Denied(_)))), "{outcomes:?}");
        if let Ok(stream) = client.stream("in").await {
            assert_eq!(stream.partitions[0].end.0, allowed.max(9) - 9);
        }
    }
}

#[tokio::test]
async fn only_an_admin_changes_a_retention() {
    let [.., reader, writer, admin] = clients().await;
    let shorter = StreamConfig { retention: Retention { bytes: Some(1), ..Retention::default() }, ..config("in") };
    for client in [reader, writer.clone()] {
        assert_eq!(client.create(shorter.clone()).await.unwrap().config, config("in"));
    }
    assert_refused(writer.create(StreamConfig { partitions: 1, ..shorter.clone() }).await, "4 partitions");
    assert_eq!(admin.create(shorter.clone()).await.unwrap().config, shorter);
}
