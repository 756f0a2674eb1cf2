//! The script on the server, one call at a time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use stylus::state::server::Change::{Append, Delete, Put};
use stylus::state::server::{Holder, Link, Server};
use stylus::{Epoch, LogId, Timestamp};
use stylus_tests::redis::Redis;
use stylus_tests::wait::PATIENCE;

use super::KEYS;
use crate::support::rows::assert_mentions;

fn link(url: &str) -> Box<dyn Link> {
    stylus_redis::Redis::parse(url).unwrap().link("shop/totals/0", Some(PATIENCE))
}

fn holder(epoch: u64) -> Holder {
    Holder { log: LogId(1), epoch: Epoch(epoch), since: Timestamp(0) }
}

fn taken(url: &str, epoch: u64) -> Box<dyn Link> {
    let mut link = link(url);
    let head = link.look().unwrap();
    assert!(link.take(&head, holder(epoch), head.is_whole).unwrap());
    link
}

/// The keys `a` to `d` of key group 5, with `-` for no value.
fn values(link: &mut dyn Link) -> String {
    let values = link.read(&[b"\x05a", b"\x05b", b"\x05c", b"\x05d"]).unwrap();
    values.into_iter().map(|it| String::from_utf8(it.unwrap_or(b"-".into())).unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_successor_finds_the_checkpoint_and_its_predecessor_can_do_nothing() {
    let redis = Redis::start().unwrap();
    let mut first = taken(&redis.url(), 1);
    first.write(&[Put(b"\x05a", b"1"), Put(b"\x05b", b""), Append(b"\x05c", b"3")], Some(b"step 1")).unwrap();
    let mut late = link(&redis.url());
    let seen = late.look().unwrap();
    first.write(&[Put(b"\x05a", b"7"), Delete(b"\x05b"), Append(b"\x05c", b"8"), Put(b"\x05d", b"9")], None).unwrap();
    first.write(&[Put(b"\x05a", b"77")], None).unwrap();
    assert_eq!(values(first.as_mut()), "77 - 38 9");
    assert!(!late.take(&seen, holder(2), true).unwrap());

    let mut second = taken(&redis.url(), 2);
    assert_mentions(&first.read(&[b"\x05a"]).unwrap_err().to_string(), &["claimed by epoch 2"]);
    assert!(first.write(&[Put(b"\x05a", b"zombie")], Some(b"step 2")).is_err());
    assert_eq!(values(second.as_mut()), "1  3 -");
    assert_eq!(second.look().unwrap().checkpoint.unwrap(), b"step 1");
    assert_eq!((second.list(5, 0).unwrap().1.len(), second.list(6, 0).unwrap()), (3, (0, Vec::new())));
}

#[test]
fn a_key_group_that_is_gone_is_not_taken_for_an_empty_one() {
    let redis = Redis::start().unwrap();
    let mut link = taken(&redis.url(), 1);
    link.write(&[Put(b"\x05a", b"1")], Some(b"step 1")).unwrap();
    redis.ask::<u8>(&format!("DEL {KEYS}5")).unwrap();
    assert!(!link.look().unwrap().is_whole);
    assert!(link.read(&[b"\x05a"]).is_err() && link.write(&[Put(b"\x05a", b"2")], None).is_err());
}

#[test]
fn a_write_that_a_power_cut_tore_does_not_come_back_unnoticed() {
    // The second write is cut within each of its commands in turn.
    for command in 0.. {
        let mut redis = Redis::with("--appendfsync always").unwrap();
        let mut first = taken(&redis.url(), 1);
        first.write(&[Put(b"\x05a", b"1"), Put(b"\x05b", b"2")], Some(b"step 1")).unwrap();
        let start = redis.written_bytes().unwrap() as usize;
        first.write(&[Put(b"\x05a", b"7"), Delete(b"\x05b")], Some(b"step 2")).unwrap();
        let file = std::fs::read(redis.writes()).unwrap();
        let Some(cut) = (start..file.len()).filter(|&at| file[at] == b'*').nth(command) else {
            return assert!(command > 5);
        };
        redis.lose_after(cut as u64 + 6).and_then(|()| redis.restart()).unwrap();
        let mut second = taken(&redis.url(), 2);
        second.write(&[Put(b"\x05d", b"4")], Some(b"step 3")).unwrap();

        redis.restart().unwrap();
        if second.look().unwrap().is_whole {
            assert_eq!(values(second.as_mut()), "1 2 - 4", "cut in command {command}");
        } else {
            assert_mentions(&second.read(&[b"\x05a"]).unwrap_err().to_string(), &["has lost"]);
            assert_eq!(values(taken(&redis.url(), 3).as_mut()), "- - - -");
        }
    }
}

#[test]
fn a_value_is_offered_for_folding_each_time_it_doubles() {
    let redis = Redis::start().unwrap();
    let mut link = taken(&redis.url(), 1);
    let mut is_offered = || link.write(&[Put(b"\x05a", b"1"), Append(b"\x05b", &[0; 100])], None).unwrap() == [1];
    assert_eq!((1..=21).filter(|_| is_offered()).collect::<Vec<_>>(), [6, 11, 21]);
}

#[test]
fn a_newer_layout_is_refused() {
    let redis = Redis::start().unwrap();
    redis.ask::<u8>(&format!("HSET {KEYS}head version 2")).unwrap();
    assert_mentions(&link(&redis.url()).look().unwrap_err().to_string(), &["use a newer release"]);
}

#[test]
fn a_write_whose_answer_is_lost_is_made_once() {
    let (redis, drops_answer) = (Redis::start().unwrap(), Arc::new(AtomicBool::new(false)));
    let mut link = taken(&relay(redis.address.clone(), drops_answer.clone()), 1);
    for checkpoint in [None, Some(&b"step 1"[..])] {
        drops_answer.store(true, Ordering::SeqCst);
        link.write(&[Append(b"\x05a", b"x")], checkpoint).unwrap();
        assert!(!drops_answer.load(Ordering::SeqCst));
    }
    assert_eq!(values(link.as_mut()), "xx - - -");
}

/// The URL of a relay to `server`, which hangs up in place of passing on an answer whenever it is told to.
fn relay(server: String, drops_answer: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&server).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let mut answer = [0; 4096];
            while let Ok(bytes @ 1..) = server.read(&mut answer)
                && !drops_answer.swap(false, Ordering::SeqCst)
                && client.write_all(&answer[..bytes]).is_ok()
            {}
            let _ = client.shutdown(Shutdown::Both);
        }
    });
    url
}
