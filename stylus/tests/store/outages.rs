//! A store that is silent or failing.

use crate::gate::Rule;
use crate::rig::until;
use crate::site::{EAGER, LAZY, Site};

#[tokio::test]
async fn steps_go_on_and_no_checkpoints_pile_up_while_the_store_is_silent_or_failing() {
    for rule in [Rule::HoldFrom(0), Rule::Fail] {
        let mut site = Site::new().await;
        let copy = site.start("a", EAGER, rule);
        for record in 1..=20 {
            site.feed(record).await;
            until("a checkpoint", async || copy.metric("checkpoints_total") == record as u64).await;
            // The two newest, the one being uploaded, and one on its way out.
            assert!(site.checkpoints("a").len() <= 4, "{:#?}", site.checkpoints("a"));
        }
        assert!(site.uploads().await.is_empty());

        copy.gate.set(Rule::Open);
        until("the newest is uploaded", async || site.whole_uploads().await.last() == Some(&20)).await;
        assert!(copy.metric("uploads_total") <= 2, "it worked through a backlog");
        copy.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_stop_gives_up_on_a_silent_store_and_keeps_its_checkpoint() {
    let mut site = Site::new().await;
    let copy = site.start("a", LAZY, Rule::HoldFrom(1));
    site.feed(1).await;
    copy.stop().await.unwrap();
    assert!(site.uploads().await.is_empty());
    assert_eq!(site.assert_recovers("a").await, 1);
}

#[tokio::test]
async fn a_restart_on_the_same_disk_does_not_ask_the_store() {
    let mut site = Site::new().await;
    site.run("a", &[1]).await;
    // The second time, the journal ends in a later epoch than the checkpoint's.
    for record in [2, 3] {
        let copy = site.start("a", LAZY, Rule::HoldManifests);
        assert_eq!(copy.recovered().await, 1);
        until("its upload is held", async || copy.gate.is_holding()).await;
        // An upload lists the manifests once, and then the files.
        let listings = copy.gate.passed().iter().filter(|it| it.key.as_ref().ends_with("/manifests")).count();
        assert_eq!(listings, 1);
        site.feed(record).await;
        copy.kill().await;
    }
}
