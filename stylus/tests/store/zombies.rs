//! Two copies of a shard in one store.

use crate::gate::{Kind, Rule};
use crate::rig::until;
use crate::site::{EAGER, LAZY, Running, Site};

/// A copy on the disk `zombie`, paused at its operation `number` if it has that many. The disk `stale` has a
/// checkpoint whose files it is removing from the store.
async fn paused_at(number: usize) -> (Site, Running) {
    let mut site = Site::new().await;
    site.run("stale", &[1]).await;
    let zombie = site.start("zombie", EAGER, Rule::Open);
    zombie.recovered().await;
    until("its first upload", async || zombie.metric("uploads_total") == 1).await;
    zombie.gate.set(Rule::HoldFrom(zombie.gate.passed().len() + number));
    for record in [2, 3] {
        site.feed_and_upload(&zombie, record).await;
    }
    let is_done = async || site.whole_uploads().await == [2, 3] && site.named_files().await == site.keys("files").await;
    until("it is held or done", async || zombie.gate.is_holding() || is_done().await).await;
    (site, zombie)
}

/// Lets a zombie finish whatever it was doing.
async fn wake(zombie: Running) {
    zombie.gate.set(Rule::Open);
    // It is fenced, unless it had nothing left to tell the log.
    let outcome = zombie.stop().await;
    assert!(matches!(outcome, Ok(()) | Err(stylus::Error::Log(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_zombie_that_wakes_at_any_operation_spares_an_upload_that_has_no_manifest_yet() {
    let mut has_deleted = false;
    for number in 0.. {
        let (site, zombie) = paused_at(number).await;
        let (was_held, gate) = (zombie.gate.is_holding(), zombie.gate.clone());
        // Without the store it starts from the old checkpoint, and then uploads that.
        let successor = site.start("stale", LAZY, Rule::Fail);
        assert_eq!(successor.recovered().await, 1);
        successor.gate.set(Rule::HoldManifests);
        until("only its manifest is left", async || successor.gate.is_holding()).await;
        let before = gate.passed().len();
        wake(zombie).await;
        has_deleted |= gate.passed()[before..].iter().any(|it| it.kind == Kind::Delete && !it.is_on_manifest());

        successor.gate.set(Rule::Open);
        until("its upload", async || successor.metric("uploads_total") == 1).await;
        successor.kill().await;
        let uploads = site.uploads().await;
        let own = uploads.iter().find(|upload| upload.epoch.0 == 3).unwrap();
        assert!(own.damage.is_empty(), "woken at {number}: {uploads:#?}");
        assert!(site.assert_recovers("new").await > 0);
        if !was_held {
            break;
        }
    }
    assert!(has_deleted, "no zombie woke in the middle of its clean-up");
}

#[tokio::test]
async fn a_zombie_that_wakes_at_any_operation_leaves_its_successor_two_whole_uploads() {
    for number in 0.. {
        let (mut site, zombie) = paused_at(number).await;
        let was_held = zombie.gate.is_holding();
        let successor = site.start("new", EAGER, Rule::Open);
        successor.recovered().await;
        site.feed_and_upload(&successor, 4).await;
        wake(zombie).await;
        site.feed_and_upload(&successor, 5).await;
        successor.stop().await.unwrap();
        assert_eq!(site.whole_uploads().await, [4, 5], "woken at {number}");
        assert_eq!(site.keys("files").await, site.named_files().await, "woken at {number}");
        if !was_held {
            assert!(number > 10);
            break;
        }
    }
}

#[tokio::test]
async fn a_copy_that_is_overtaken_while_it_starts_is_fenced_and_does_not_blame_the_log() {
    let mut site = Site::new().await;
    site.run("a", &[1]).await;
    let slow = site.start("b", LAZY, Rule::HoldFrom(0));
    until("it asks the store", async || slow.gate.is_holding()).await;
    site.run("a", &[2]).await;
    slow.gate.set(Rule::Open);
    let error = slow.failure().await;
    assert!(matches!(error, stylus::Error::Log(_)), "{error}");
}

/// As with a second broker for the same pipeline, whose epochs are the same.
#[tokio::test]
async fn clean_up_spares_all_of_another_log_and_is_not_stopped_by_its_damage() {
    let mut other = Site::new().await;
    let mut site = Site::sharing(other.objects.clone()).await;
    let (copy, other_copy) = (site.start("a", EAGER, Rule::Open), other.start("a", EAGER, Rule::Open));
    tokio::join!(copy.recovered(), other_copy.recovered());
    other.feed_and_upload(&other_copy, 1).await;
    until("its upload", async || other_copy.metric("uploads_total") == 1).await;
    other_copy.gate.set(Rule::HoldManifests);
    other.feed_and_upload(&other_copy, 2).await;
    other.spoil(other.keys("manifests").await.first().unwrap()).await;
    let others = other.keys("").await;

    for record in 1..=3 {
        site.feed(record).await;
        until("an upload", async || copy.metric("uploads_total") == record as u64).await;
    }
    copy.stop().await.unwrap();
    assert!(site.keys("").await.is_superset(&others));
    assert_eq!(site.keys("manifests").await.len(), 3);
    other_copy.kill().await;
}
