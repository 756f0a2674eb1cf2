//! Naming the difference between the rows that a stream should have and those that it has.

use std::collections::BTreeMap;
use std::fmt::Debug;

use super::{Finding, Kind};

/// `partitions` must hold each row of `sequences` once and no other, and keep each sequence whole and in order.
/// The rows of `sequences` are all different.
pub fn compare<R: Ord + Debug>(stream: &str, sequences: &[Vec<R>], partitions: &[Vec<R>]) -> Result<(), Finding> {
    let fail = |kind: Kind, detail: String| Err(kind.because(detail).within(stream));
    let mut places: BTreeMap<_, _> = sequences.iter().flatten().map(|row| (row, None)).collect();
    for (partition, rows) in partitions.iter().enumerate() {
        for (offset, row) in rows.iter().enumerate() {
            match places.get_mut(row).map(|place| place.replace((partition, offset))) {
                None => return fail(Kind::WrongTotal, format!("the model has no {row:?}")),
                Some(Some(_)) => return fail(Kind::Duplicated, format!("{row:?} is there twice")),
                Some(None) => {}
            }
        }
    }
    if let Some((row, _)) = places.iter().find(|(_, place)| place.is_none()) {
        return fail(Kind::Lost, format!("{row:?} is missing"));
    }
    for pair in sequences.iter().flat_map(|sequence| sequence.windows(2)) {
        let [first, second] = [&pair[0], &pair[1]].map(|row| places[row].unwrap());
        if first.0 != second.0 || first.1 > second.1 {
            return fail(Kind::Reordered, format!("{:?} does not follow {:?}", pair[1], pair[0]));
        }
    }
    Ok(())
}

#[test]
fn each_difference_is_named() {
    let kind = |partitions: [&[u8]; 2]| {
        compare("s", &[vec![1, 2], vec![3]], &partitions.map(Vec::from)).err().map(|finding| finding.kind)
    };
    assert_eq!(kind([&[1, 3, 2], &[]]), None);
    assert_eq!(kind([&[1], &[3]]), Some(Kind::Lost));
    assert_eq!(kind([&[1, 2, 3], &[3]]), Some(Kind::Duplicated));
    assert_eq!(kind([&[2, 1], &[3]]), Some(Kind::Reordered));
    assert_eq!(kind([&[1, 3], &[2]]), Some(Kind::Reordered));
    assert_eq!(kind([&[1, 2], &[4]]), Some(Kind::WrongTotal));
}
