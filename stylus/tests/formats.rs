//! What stored data depends on: versions, and the hash that places a key.

use stylus::Error;
use stylus::codec::columnar;
use stylus::journal::Entry;
use stylus::key_group::KeyGroup;

#[test]
fn a_newer_version_is_refused_and_not_taken_for_damage() {
    for error in [Entry::decode(&[2, 0x90]).unwrap_err(), columnar::decode(&[2, 0]).unwrap_err()] {
        assert!(matches!(&error, Error::Refused(why) if why.contains("version 2") && why.contains("newer")), "{error}");
    }
}

#[test]
fn garbage_is_damage() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let bytes: Vec<u8> = [1].into_iter().chain((0..random.usize(..40)).map(|_| random.u8(..))).collect();
        assert!(matches!(Entry::decode(&bytes), Err(Error::Damaged(_))), "{bytes:?}");
    }
}

#[test]
fn keys_stay_in_their_groups() {
    // The published XXH3 of no bytes is 2d06800538d394c2.
    assert_eq!(KeyGroup::of(b"").index(), 0xc2 % 128);
    for shards in [1, 3, 64] {
        let owners: Vec<_> = KeyGroup::all().map(|group| group.shard(shards)).collect();
        assert!(owners.is_sorted() && (0..shards).all(|shard| owners.contains(&shard)) && owners[127] == shards - 1);
    }
}
