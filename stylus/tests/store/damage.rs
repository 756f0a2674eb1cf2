//! Falling back from a damaged or stale checkpoint, and mending the store.

use std::fs;

use object_store::ObjectStoreExt;
use object_store::path::Path as Key;
use stylus::Error;

use crate::gate::Rule;
use crate::ledger::LARGE;
use crate::site::{EAGER, LAZY, Site, tables};

/// Checkpoints of steps 1 and 2 on the disk `a` and in the store. Each step adds a table.
async fn two_uploads() -> Site {
    let mut site = Site::new().await;
    site.run("a", &[1]).await;
    site.run("a", &[2]).await;
    assert_eq!(site.whole_uploads().await, [1, 2]);
    site
}

/// The object of the table that `step` added.
async fn table_of(site: &Site, step: usize) -> Key {
    let table = fs::read(&tables(site.checkpoints("a").last().unwrap())[step - 1]).unwrap();
    for key in site.keys("files").await {
        if site.objects.get(&key).await.unwrap().bytes().await.unwrap() == table {
            return key;
        }
    }
    panic!("the store lacks the table of step {step}")
}

fn spoil(file: &std::path::Path) {
    let mut bytes = fs::read(file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn an_upload_with_a_changed_cut_longer_or_missing_object_gives_way_to_the_one_before() {
    for is_manifest in [true, false] {
        for damage in ["changed", "cut", "longer", "missing"] {
            let site = two_uploads().await;
            let key =
                &if is_manifest { site.keys("manifests").await.pop_last().unwrap() } else { table_of(&site, 2).await };
            let bytes = site.objects.get(key).await.unwrap().bytes().await.unwrap();
            match damage {
                "changed" => site.spoil(key).await,
                "cut" => drop(site.objects.put(key, bytes.slice(..bytes.len() / 2).into()).await.unwrap()),
                "longer" => drop(site.objects.put(key, bytes.repeat(2).into()).await.unwrap()),
                _ => site.objects.delete(key).await.unwrap(),
            }
            assert_eq!(site.assert_recovers("b").await, 1, "{damage} {key}");
            assert_eq!(site.assert_recovers("c").await, 2, "{damage} {key}");
        }
    }
}

#[tokio::test]
async fn damage_to_a_table_of_both_local_checkpoints_falls_back_to_the_store() {
    let site = two_uploads().await;
    spoil(&tables(&site.checkpoints("a")[0])[0]);
    assert_eq!(site.assert_recovers("a").await, 2);
}

#[tokio::test]
async fn a_damaged_local_checkpoint_gives_way_to_its_upload_or_else_to_the_one_before() {
    for (rule, step) in [(Rule::Open, 2), (Rule::Fail, 1)] {
        let site = two_uploads().await;
        spoil(&tables(&site.checkpoints("a")[1])[1]);
        let copy = site.start("a", LAZY, rule);
        assert_eq!((copy.recovered().await, copy.ledger.records()), (step, site.fed));
        copy.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_damaged_or_missing_table_of_both_uploads_is_sent_again_and_mends_both() {
    for is_missing in [false, true] {
        let mut site = two_uploads().await;
        let key = table_of(&site, 1).await;
        if is_missing {
            site.objects.delete(&key).await.unwrap()
        } else {
            site.spoil(&key).await
        }
        assert!(site.uploads().await.iter().all(|upload| upload.damage.len() == 1));
        site.run("a", &[]).await;
        assert_eq!(site.whole_uploads().await, [1, 2]);
    }
}

#[tokio::test]
async fn a_table_too_large_to_read_back_each_time_is_mended_in_time() {
    let mut site = Site::new().await;
    site.run("a", &[LARGE]).await;
    site.spoil(&table_of(&site, 1).await).await;
    // Each upload has two chances in three.
    for _ in 0..30 {
        site.run("a", &[]).await;
        if site.uploads().await[0].damage.is_empty() {
            return;
        }
    }
    panic!("it is still damaged");
}

#[tokio::test]
async fn damage_to_a_table_of_both_uploads_with_no_disk_left_costs_the_whole_journal() {
    let site = two_uploads().await;
    site.spoil(&table_of(&site, 1).await).await;
    assert_eq!(site.assert_recovers("b").await, 0);
    assert_eq!(site.assert_recovers("c").await, 2);
}

#[tokio::test]
async fn a_table_that_is_damaged_before_its_upload_is_not_sent_and_stops_the_shard() {
    for record in [1, LARGE] {
        let mut site = Site::new().await;
        let copy = site.start("a", EAGER, Rule::HoldFrom(1));
        site.feed_and_upload(&copy, record).await;
        spoil(&tables(&site.checkpoints("a")[0])[0]);
        copy.gate.set(Rule::Open);
        let error = copy.failure().await;
        assert!(matches!(&error, Error::Damaged(why) if why.contains(".sst")), "{error}");
        assert!(site.uploads().await.is_empty());
        assert_eq!(site.assert_recovers("a").await, 0);
    }
}

#[tokio::test]
async fn a_shard_that_comes_back_to_an_old_disk_takes_the_newer_upload() {
    let mut site = Site::new().await;
    site.run("a", &[1]).await;
    site.run("b", &[2, 3]).await;
    assert_eq!(site.assert_recovers("a").await, 3);
}
