//! The log on Kafka: what every log must do, and what only Kafka can do to it.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, Producer};
use stylus::Offset;
use stylus::log::{self, Log};
use stylus_client::Error;
use stylus_client::protocol::PartitionId;
use stylus_kafka_log::{Kafka, Settings};
use stylus_tests::Signal;

use super::cluster::{Cluster, TIMEOUT, send};
use crate::conformance::{self, all, append, fetch, node, outside, source, step, stream};
use crate::support::rows::assert_mentions;

#[tokio::test]
#[ignore = "needs Java"]
async fn kafka_conforms() {
    let cluster = Cluster::start(1);
    conformance::check(|| cluster.log(&[])).await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn what_only_kafka_does_is_handled() {
    let cluster = Cluster::start(1);
    aborted_records_are_a_gap(&cluster).await;
    an_owner_that_is_fenced_by_no_claim_goes_on(&cluster).await;
    a_hanging_transaction_stops_a_claim_but_not_its_owner(&cluster).await;
    a_trimmed_journal_keeps_its_numbers(&cluster).await;
    the_topics_of_others_are_left_alone(&cluster).await;
    a_topic_that_is_made_again_is_another(&cluster).await;
    a_record_that_can_never_be_queued_is_refused(&cluster).await;
    an_outage_is_not_quiet(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java"]
async fn commits_through_crashes_of_the_only_broker_are_made_once() {
    let mut cluster = Cluster::start(1);
    // Short, so that transactions expire while the broker is down.
    let log = cluster.log(&[("transaction.timeout.ms", "3000")]);
    let (of, (journal, output)) = (source(&log, "in").await, node(&log, "out").await);
    let epoch = log.claim(journal.clone()).await.unwrap().epoch;
    let (progress, mut seen) = tokio::sync::watch::channel(0);
    let (writer, ids) = (log.clone(), (of.clone(), output.clone()));
    let writing = tokio::spawn(async move {
        let mut count = 0_u64;
        while progress.send(count).is_ok() {
            let value = count.to_string();
            let entry = step(&journal, epoch, count, vec![append(&ids.1, &[&value])], Vec::new());
            tokio::try_join!(writer.commit(entry), writer.commit(outside(vec![append(&ids.0, &[&value])]))).unwrap();
            count += 1;
        }
        count
    });
    for crash in 0..3 {
        let goal = *seen.borrow() + 5;
        tokio::time::timeout(TIMEOUT, seen.wait_for(|count| *count >= goal)).await.unwrap().unwrap();
        if crash < 2 {
            // Only to land somewhere within a commit.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..100))).await;
            cluster.kill(1);
            cluster.revive(1);
        }
    }
    drop(seen);
    let expected: Vec<_> =
        (0..tokio::time::timeout(TIMEOUT, writing).await.unwrap().unwrap()).map(|count| count.to_string()).collect();
    assert_eq!((all(&log, &of).await, all(&log, &output).await), (expected.clone(), expected));
}

fn transactional(cluster: &Cluster, id: &str) -> BaseProducer {
    let producer: BaseProducer = cluster.client(&[("transactional.id", id)]);
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    producer
}

async fn aborted_records_are_a_gap(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let (of, producer) = (source(&log, "gaps").await, transactional(cluster, "other"));
    send(&producer, "gaps", 1, "aborted\naborted", None);
    assert_eq!(log::extent(log.as_ref(), &of).await.unwrap().end, Offset(0), "the transaction is open");
    let hidden = log.fetch(fetch(&of, Offset(0), Duration::from_millis(100))).await.unwrap();
    assert_eq!((hidden.batches.len(), hidden.end, hidden.quiet), (0, Offset(2), Duration::ZERO), "so it is not idle");
    assert_eq!(log.probe("gaps", &[0]).await.unwrap()[0].unwrap().end, Offset(2));
    producer.abort_transaction(TIMEOUT).unwrap();
    let gap = log.fetch(fetch(&of, Offset(0), TIMEOUT)).await.unwrap().batches.remove(0);
    assert_eq!((gap.count(), gap.end()), (0, Offset(3)));
    log.commit(outside(vec![append(&of, &["kept"])])).await.unwrap();
    assert_eq!(all(&log, &of).await, ["kept"]);
}

/// As when a copy is killed in the middle of its claim.
async fn an_owner_that_is_fenced_by_no_claim_goes_on(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let (journal, output) = node(&log, "lone").await;
    let epoch = log.claim(journal.clone()).await.unwrap().epoch;
    let rival = transactional(cluster, "stylus.lone.journal.1");
    send(&rival, "lone.journal", 2, &"never committed\n".repeat(100), None);
    log.commit(step(&journal, epoch, 0, vec![append(&output, &["once"])], Vec::new())).await.unwrap();
    let reader = cluster.log(&[]);
    assert_eq!((all(&reader, &output).await, all(&reader, &journal).await), (vec!["once".into()], vec!["0".into()]));
}

/// Another producer's open transaction looks just like one whose marker Kafka has lost.
async fn a_hanging_transaction_stops_a_claim_but_not_its_owner(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let (journal, output) = node(&log, "hung").await;
    let (epoch, stranger) = (log.claim(journal.clone()).await.unwrap().epoch, transactional(cluster, "stranger"));
    send(&stranger, "hung", 1, "open", None);
    log.commit(step(&journal, epoch, 0, vec![append(&output, &["behind it"])], Vec::new())).await.unwrap();
    let impatient = Kafka::new(&cluster.servers(), Settings::default(), Some(Duration::from_secs(5))).unwrap();
    let refusal = impatient.claim(journal.clone()).await.unwrap_err().to_string();
    assert_mentions(&refusal, &["a transaction is open at offset 0 of hung partition 0"]);
    stranger.abort_transaction(TIMEOUT).unwrap();
    assert_eq!(log.claim(journal).await.unwrap().extent.end, Offset(1));
    assert_eq!(all(&log, &output).await, ["behind it"]);
}

async fn a_trimmed_journal_keeps_its_numbers(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let (journal, _) = node(&log, "trimmed").await;
    let epoch = log.claim(journal.clone()).await.unwrap().epoch;
    for at in 0..6 {
        log.commit(step(&journal, epoch, at, Vec::new(), Vec::new())).await.unwrap();
    }
    // The claim and three entries, but for the last one's marker.
    let mut before = TopicPartitionList::new();
    before.add_partition_offset("trimmed.journal", 1, rdkafka::Offset::Offset(7)).unwrap();
    cluster.admin().delete_records(&before, &AdminOptions::new()).await.unwrap();
    let reader = cluster.log(&[]);
    let expired = Error::Expired { of: journal.clone(), wanted: Offset(1), start: Offset(3) };
    assert_eq!(reader.fetch(fetch(&journal, Offset(1), Duration::ZERO)).await.unwrap_err(), expired);
    assert_eq!(all(&reader, &journal).await, ["3", "4", "5"]);
    assert_eq!(all(&cluster.log(&[]), &journal).await, ["3", "4", "5"]);
}

async fn the_topics_of_others_are_left_alone(cluster: &Cluster) {
    let log = cluster.log(&[]);
    cluster.create("theirs", 1, &[("retention.ms", "86400000")]).await;
    send(&cluster.client(&[]), "theirs", 1, "record", None);
    assert!(log.create(stream("theirs", 1, true)).await.unwrap_err().to_string().contains("no node wrote"));
    log.create(stream("theirs", 1, false)).await.unwrap();
    assert_eq!(cluster.setting("theirs", "retention.ms").await, "86400000");

    let too_large = append(
        &PartitionId::new("theirs", 0),
        &[&(0..2_000_000).map(|_| fastrand::alphanumeric()).collect::<String>()],
    );
    assert!(log.commit(outside(vec![too_large])).await.unwrap_err().to_string().contains("too large"));
    assert_eq!(all(&log, &PartitionId::new("theirs", 0)).await, ["record"]);
}

async fn a_topic_that_is_made_again_is_another(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let (_, (journal, output)) = (source(&log, "again").await, node(&log, "wiped").await);
    let (old, epoch) = (log.stream("again").await.unwrap(), log.claim(journal.clone()).await.unwrap().epoch);
    log.commit(step(&journal, epoch, 0, vec![append(&output, &["lost"])], Vec::new())).await.unwrap();
    let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
    cluster.admin().delete_topics(&["again", "wiped"], &options).await.unwrap();
    cluster.create("again", 1, &[("retention.ms", "86400000")]).await;
    cluster.create("wiped", 1, &[]).await;

    let (log, mut config) = (cluster.log(&[]), old.config);
    config.retention.age = Some(Duration::from_secs(60));
    assert!(log.create(config).await.unwrap().replaces(old.number));
    assert_eq!(cluster.setting("again", "retention.ms").await, "86400000");
    node(&log, "wiped").await;
    assert_mentions(&log.claim(journal).await.unwrap_err().to_string(), &["wiped partition 0 lacks records"]);
}

async fn a_record_that_can_never_be_queued_is_refused(cluster: &Cluster) {
    let log = cluster.log(&[("queue.buffering.max.kbytes", "4")]);
    let of = source(&log, "queued").await;
    log.commit(outside(vec![append(&of, &["x".repeat(1000).as_str(); 50])])).await.unwrap();
    let refusal = log.commit(outside(vec![append(&of, &[&"x".repeat(10_000)])])).await.unwrap_err();
    assert_mentions(&refusal.to_string(), &["queue.buffering.max.kbytes"]);
    assert_eq!(all(&log, &of).await.len(), 50);
}

async fn an_outage_is_not_quiet(cluster: &Cluster) {
    let log = cluster.log(&[]);
    let of = source(&log, "frozen").await;
    log.fetch(fetch(&of, Offset(0), Duration::ZERO)).await.unwrap();
    cluster.signal(1, Signal::STOP);
    let thaw = async {
        tokio::time::sleep(Duration::from_secs(6)).await;
        let thawed = Instant::now();
        cluster.signal(1, Signal::CONT);
        thawed
    };
    let (fetched, thawed) = tokio::join!(log.fetch(fetch(&of, Offset(0), Duration::ZERO)), thaw);
    // A request that failed just before the thaw is the last sign of the outage.
    assert!(fetched.unwrap().quiet < thawed.elapsed() + Duration::from_secs(3));
}
