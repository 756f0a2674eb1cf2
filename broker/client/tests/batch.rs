//! Record batches: their bytes, and what becomes of bytes that are not one.
#![allow(clippy::unwrap_used)]

use bytes::Bytes;
use stylus_client::batch::{Batch, Builder, checksum, stored, validate};
use stylus_client::{Offset, Timestamp};

/// CRC-32C from its definition, a bit at a time.
fn slow_crc(bytes: &[u8]) -> u32 {
    let bit = |crc: u32, _| crc >> 1 ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), bit))
}

fn sample() -> Bytes {
    let mut builder = Builder::new();
    builder.push(b"one");
    builder.push_with(Some(b"k"), b"two", &[("h", b"xy")]);
    builder.finish()
}

fn reseal(mut batch: Vec<u8>) -> Bytes {
    let crc = checksum(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

#[test]
fn bytes_are_kafkas_version_2() {
    assert_eq!(slow_crc(b"123456789"), 0xe306_9283);
    let covered = [
        &0i16.to_be_bytes()[..], // attributes
        &1i32.to_be_bytes(),     // last offset delta
        &(-1i64).to_be_bytes(),  // first timestamp
        &(-1i64).to_be_bytes(),  // greatest timestamp
        &(-1i64).to_be_bytes(),  // producer id
        &(-1i16).to_be_bytes(),  // producer epoch
        &(-1i32).to_be_bytes(),  // first sequence
        &2i32.to_be_bytes(),     // records
        b"\x12\x00\x00\x00\x01\x06one\x00",
        b"\x1e\x00\x00\x02\x02k\x06two\x02\x02h\x04xy",
    ]
    .concat();
    let expected = [
        &0i64.to_be_bytes()[..], // first offset
        &75i32.to_be_bytes(),    // length
        &(-1i32).to_be_bytes(),  // leader epoch
        &[2],                    // magic
        &slow_crc(&covered).to_be_bytes(),
        &covered,
    ]
    .concat();
    assert_eq!(sample(), expected);
}

#[test]
fn records_come_back_and_a_reused_builder_gives_the_same_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut reused = Builder::new();
    for _ in 0..50 {
        let blob = |random: &mut fastrand::Rng| {
            // Either side of each size at which a varint grows.
            let size = [0, 1, 55, 63, 64, 8180, 8191, 8192][random.usize(..8)] + random.usize(..2);
            vec![random.u8(..); size]
        };
        let records: Vec<_> = (0..random.usize(1..100))
            .map(|_| {
                let headers: Vec<_> = (0..random.usize(..3)).map(|_| blob(&mut random)).collect();
                (random.bool().then(|| blob(&mut random)), blob(&mut random), headers)
            })
            .collect();
        let mut fresh = Builder::new();
        for (key, value, headers) in &records {
            let headers: Vec<_> = headers.iter().map(|value| ("name", value.as_slice())).collect();
            fresh.push_with(key.as_deref(), value, &headers);
            reused.push_with(key.as_deref(), value, &headers);
        }
        let (count, bytes) = (reused.records(), reused.bytes());
        let built = reused.finish();
        assert!(reused.is_empty());
        assert_eq!(built, fresh.finish());

        let batch = Batch::new(Offset(7), Timestamp(9), built).unwrap();
        assert_eq!((batch.end(), batch.bytes()), (Offset(7 + u64::from(count)), bytes));
        assert_eq!(batch.records().count(), records.len());
        for ((record, (key, value, headers)), offset) in batch.records().zip(&records).zip(7..) {
            let record = record.unwrap();
            assert_eq!((record.offset, record.key, record.value), (Offset(offset), key.as_deref(), &value[..]));
            assert!(record.headers().eq(headers.iter().map(|value| (&b"name"[..], &value[..]))));
        }
    }
}

#[test]
fn an_empty_cut_or_flipped_batch_is_refused() {
    assert_eq!(validate(&Builder::new().finish()), Err("it holds no records"));
    let batch = sample();
    for at in 0..batch.len() {
        assert!(validate(&batch[..at]).is_err(), "cut at {at}");
        let mut flipped = batch.to_vec();
        flipped[at] ^= 1;
        // The offset and the leader epoch are the broker's to set.
        assert_eq!(validate(&flipped).is_ok(), matches!(at, 0..8 | 12..16), "flip at {at}");
    }
}

#[test]
fn whatever_passes_validation_can_be_read() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut passed = 0;
    for _ in 0..50_000 {
        let mut bytes = sample().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(21..bytes.len());
            bytes[at] = [0, 1, 2, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..7)];
        }
        if let Ok(batch) = Batch::new(Offset(0), Timestamp(0), reseal(bytes)) {
            assert_eq!(batch.records().map(Result::unwrap).count() as u64, batch.end().0);
            passed += 1;
        }
    }
    assert!((1000..49_000).contains(&passed), "{passed}");
}

#[test]
fn a_stored_batch_has_no_byte_outside_a_checksum() {
    let (head, records) = stored::stamp(&sample(), Offset(40), Timestamp(-5));
    let bytes = [&head[..], &records].concat();
    let batches = stored::split(bytes.repeat(2).into()).unwrap();
    assert_eq!(batches.len(), 2);
    assert_eq!((batches[1].offset(), batches[1].end(), batches[1].appended()), (Offset(40), Offset(42), Timestamp(-5)));
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 0x10;
        assert!(stored::Head::read(&flipped).and_then(|head| head.verify(&flipped)).is_err(), "flip at {at}");
    }
}

#[test]
fn garbage_records_end_in_one_error() {
    let mut random = fastrand::Rng::with_seed(3);
    let (head, records) = stored::stamp(&sample(), Offset(0), Timestamp(0));
    let mut errors = 0;
    for _ in 0..20_000 {
        let garbage: Vec<_> =
            records.iter().map(|&byte| if random.u8(..8) == 0 { random.u8(..) } else { byte }).collect();
        let batch = stored::split([&head[..], &garbage].concat().into()).unwrap().remove(0);
        let read: Vec<_> = batch.records().map(|record| record.map(|record| record.headers().count())).collect();
        assert!(read.iter().rev().skip(1).all(Result::is_ok));
        errors += read.iter().filter(|record| record.is_err()).count();
    }
    assert!(errors > 1000);
}
