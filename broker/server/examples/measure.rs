//! Measures a broker in a process of its own, on the real disk: `cargo run --release --example measure`.
//! With `-- starts`, it measures only how long a start takes as the log grows.

use std::error::Error;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use stylus_broker::disk::Folder;
use stylus_broker::{Broker, Options};
use stylus_client::batch::Builder;
use stylus_client::clock::SystemClock;
use stylus_client::limits::BATCH_TARGET_BYTES;
use stylus_client::network::Tcp;
use stylus_client::protocol::{Append, Commit, Fetch, Guard, PartitionId, Retention, StreamConfig};
use stylus_client::{Client, Offset};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const PARTITIONS: u32 = 4;
const BULK_COMMITS: u64 = 256;
const SMALL_COMMITS: u64 = 3500;

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(folder) = std::env::args().nth(1).filter(|word| word != "starts") {
        let broker = Broker::open(Arc::new(Folder::open(folder.as_ref())?), Arc::new(SystemClock), Options::default())?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        broker.serve(listener).await;
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let (mut broker, client) = start(folder.path()).await?;
    let config =
        StreamConfig { name: "s".into(), partitions: PARTITIONS, retention: Retention::default(), owned: false };
    client.create(config).await?;

    if std::env::args().len() > 1 {
        return starts(folder.path(), broker, client).await;
    }

    let (began, full) = (Instant::now(), batch(BATCH_TARGET_BYTES));
    for sequence in 0..BULK_COMMITS {
        client.commit(commit(1, sequence, &full, 4)).await?;
    }
    let bytes: u64 = client.stream("s").await?.partitions.iter().map(|extent| extent.bytes).sum();
    let speed = |began: Instant| bytes as f64 / 1e6 / began.elapsed().as_secs_f64();
    println!("write {} MB in 4 MiB commits: {:.0} MB/s", bytes / 1_000_000, speed(began));

    for mebibytes in [1, 4] {
        let began = Instant::now();
        let readers: JoinSet<_> = (0..PARTITIONS).map(|at| read_all(client.clone(), at, mebibytes << 20)).collect();
        readers.join_all().await.into_iter().collect::<Result<()>>()?;
        println!("read it in {mebibytes} MiB fetches: {:.0} MB/s", speed(began));
    }

    let (mut waits, small) = (Vec::new(), batch(1));
    for sequence in 0..SMALL_COMMITS {
        let began = Instant::now();
        client.commit(commit(2, sequence, &small, 1)).await?;
        waits.push(began.elapsed());
    }
    waits.sort();
    println!("small commit: median {:.1?}, p99 {:.1?}", waits[waits.len() / 2], waits[waits.len() * 99 / 100]);

    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.id().unwrap_or(0))).unwrap_or_default();
    println!("peak memory: {}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim());
    println!("restart after SIGKILL: {:.1?}", restart(folder.path(), &mut broker).await?.0);
    Ok(())
}

async fn starts(folder: &Path, mut broker: Child, mut client: Client) -> Result<()> {
    let full = batch(BATCH_TARGET_BYTES);
    for sequences in [0..24, 24..720] {
        for sequence in sequences {
            client.commit(commit(1, sequence, &full, 4)).await?;
        }
        let mut times = [Duration::ZERO; 9];
        for time in &mut times {
            (*time, client) = restart(folder, &mut broker).await?;
        }
        times.sort();
        let bytes: u64 = client.stream("s").await?.partitions.iter().map(|extent| extent.bytes).sum();
        println!("restart with {} MB: median {:.1?}, most {:.1?}", bytes / 1_000_000, times[4], times[8]);
    }
    Ok(())
}

/// Kills the broker, and times another from its start to its first answer.
async fn restart(folder: &Path, broker: &mut Child) -> Result<(Duration, Client)> {
    broker.kill().await?;
    let (began, client);
    (began, (*broker, client)) = (Instant::now(), start(folder).await?);
    client.log_id().await?;
    Ok((began.elapsed(), client))
}

async fn start(folder: &Path) -> Result<(Child, Client)> {
    let mut child =
        Command::new(std::env::current_exe()?).arg(folder).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut address = String::new();
    BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut address).await?;
    Ok((child, Client::new(Arc::new(Tcp), address.trim(), Some(Duration::from_secs(5)))))
}

fn batch(least_bytes: usize) -> Bytes {
    let mut builder = Builder::new();
    while builder.bytes() < least_bytes {
        builder.push(&[b'x'; 185]);
    }
    builder.finish()
}

/// `copies` of the batch for each partition.
fn commit(id: u64, sequence: u64, batch: &Bytes, copies: u32) -> Commit {
    let append = |index| Append { to: PartitionId::new("s", index % PARTITIONS), batch: batch.clone() };
    Commit { guard: Guard::Producer { id, sequence }, appends: (0..PARTITIONS * copies).map(append).collect() }
}

async fn read_all(client: Client, partition: u32, max_bytes: u32) -> Result<()> {
    let mut fetch =
        Fetch { from: PartitionId::new("s", partition), offset: Offset(0), max_bytes, wait: Duration::ZERO };
    while let Some(last) = client.fetch(fetch.clone()).await?.batches.last() {
        fetch.offset = last.end();
    }
    Ok(())
}
