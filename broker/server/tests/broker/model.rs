//! The disk model must be as unkind as it says, or the power cuts prove nothing.

use std::collections::BTreeSet;

use stylus_broker::disk::{Disk, Memory};

#[test]
fn a_power_cut_drops_tears_and_reorders_what_was_not_synced() {
    let disk = Memory::new();
    let file = disk.create("synced").unwrap();
    file.write(0, &[b"safe"]).and_then(|()| file.sync()).and_then(|()| disk.sync()).unwrap();
    file.write(4, &[b"1111"]).and_then(|()| file.write(8, &[b"2222"])).unwrap();
    ["first", "second"].into_iter().for_each(|name| disk.create(name).unwrap().sync().unwrap());

    let survivors: Vec<_> = (0..3000).map(|seed| disk.crash(seed).files()).collect();
    let contents: BTreeSet<_> = survivors.iter().map(|files| &files["synced"][..]).collect();
    assert!(contents.iter().all(|bytes| bytes.starts_with(b"safe")));
    for expected in [&b"safe"[..], b"safe11", b"safe\0\0\0\x002222", b"safe11112222"] {
        assert!(contents.contains(expected), "{}", expected.escape_ascii());
    }
    let names = survivors.iter().map(|files| ["first", "second"].map(|name| files.contains_key(name)));
    assert_eq!(names.collect::<BTreeSet<_>>().len(), 4);
}
