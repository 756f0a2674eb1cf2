//! What an upload sends, and what a kill leaves.

use std::collections::BTreeSet;
use std::fs;

use crate::gate::{Kind, Rule};
use crate::ledger::LARGE;
use crate::rig::until;
use crate::site::{EAGER, LAZY, Site, tables};

#[tokio::test]
async fn a_table_is_sent_once_even_by_a_later_epoch_on_another_disk() {
    let mut site = Site::new().await;
    let mut large = Vec::new();
    // A fourth table would set off a compaction.
    for (disk, records) in [("a", &[LARGE, 1_001][..]), ("b", &[1_002])] {
        let copy = site.start(disk, EAGER, Rule::Open);
        for &record in records {
            site.feed_and_upload(&copy, record).await;
        }
        let gate = copy.gate.clone();
        copy.stop().await.unwrap();
        let sent: Vec<_> = gate.passed().into_iter().filter(|it| matches!(it.kind, Kind::Put | Kind::Begin)).collect();
        assert_eq!(sent.iter().map(|it| &it.key).collect::<BTreeSet<_>>().len(), sent.len(), "{sent:#?}");
        large.extend(sent.into_iter().filter(|it| it.kind == Kind::Begin));
    }
    assert_eq!(large.len(), 1, "{large:#?}");
    assert_eq!(site.whole_uploads().await, [2, 3]);
    assert_eq!(site.assert_recovers("c").await, 3);
}

/// Three uploads, one with a file in parts, and the clean-up after them.
#[tokio::test]
async fn a_kill_at_any_operation_leaves_whole_uploads_and_the_next_clean_up_takes_the_rest() {
    let mut killed_in = Vec::new();
    for number in 1.. {
        let mut site = Site::new().await;
        let copy = site.start("lost", EAGER, Rule::HoldFrom(number));
        for record in [1, 2, LARGE] {
            site.feed_and_upload(&copy, record).await;
        }
        let is_clean =
            async || site.whole_uploads().await == [2, 3] && site.named_files().await == site.keys("files").await;
        until("it is held or done", async || copy.gate.is_holding() || is_clean().await).await;
        let (was_held, passed, reported) = (copy.gate.is_holding(), copy.gate.passed(), copy.metric("uploads_total"));
        copy.kill().await;

        let newest = site.whole_uploads().await.last().copied().unwrap_or(0);
        assert!(newest >= reported, "killed after {passed:#?}");
        assert_eq!(site.assert_recovers("new").await, newest);
        let uploads = site.whole_uploads().await;
        assert!(uploads.len() <= 2 && uploads.last() == Some(&3), "{uploads:?}");
        assert_eq!(site.keys("files").await, site.named_files().await);
        if !was_held {
            break;
        }
        killed_in.extend(passed.last().map(|it| it.kind));
    }
    for kind in [Kind::List, Kind::Get, Kind::Put, Kind::Begin, Kind::Part, Kind::Complete, Kind::Delete] {
        assert!(killed_in.contains(&kind), "no kill came after {kind:?}");
    }
}

#[tokio::test]
async fn a_table_whose_name_and_size_come_back_after_a_restore_is_not_taken_for_the_old_one() {
    let mut site = Site::new().await;
    site.run("a", &[1]).await;
    site.run("b", &[2]).await;
    // With the store away this starts from step 1 too, so RocksDB counts its files as it did on `b`.
    let copy = site.start("a", LAZY, Rule::Fail);
    assert_eq!(copy.recovered().await, 1);
    copy.stop().await.unwrap();
    let newest = |disk| tables(site.checkpoints(disk).last().unwrap()).pop().unwrap();
    let (old, new) = (newest("b"), newest("a"));
    let (old_bytes, new_bytes) = (fs::read(&old).unwrap(), fs::read(&new).unwrap());
    assert_eq!((old.file_name(), old_bytes.len()), (new.file_name(), new_bytes.len()));
    assert_ne!(old_bytes, new_bytes);

    site.run("a", &[3]).await;
    assert_eq!(site.whole_uploads().await, [2, 3]);
    assert_eq!(site.assert_recovers("c").await, 3);
    assert_eq!(fs::read(&tables(&site.checkpoints("c")[0])[1]).unwrap(), new_bytes);
}

#[tokio::test]
async fn a_file_that_fails_part_way_is_aborted() {
    let mut site = Site::new().await;
    let copy = site.start("a", LAZY, Rule::FailOnly(Kind::Part));
    site.feed(LARGE).await;
    let gate = copy.gate.clone();
    copy.stop().await.unwrap();
    let count = |kind| gate.passed().iter().filter(|it| it.kind == kind).count();
    assert!(count(Kind::Begin) > 0 && count(Kind::Abort) == count(Kind::Begin), "{:#?}", gate.passed());
    assert!(site.uploads().await.is_empty());
}

#[tokio::test]
async fn a_store_that_refuses_deletes_still_takes_uploads() {
    let mut site = Site::new().await;
    let copy = site.start("a", EAGER, Rule::FailOnly(Kind::Delete));
    for record in 1..=4 {
        site.feed_and_upload(&copy, record).await;
    }
    until("all have been reported", async || copy.metric("uploads_total") == 4).await;
    assert_eq!(copy.metric("upload_failures_total"), 0);
    copy.stop().await.unwrap();
    assert_eq!(site.whole_uploads().await, [1, 2, 3, 4]);
}
