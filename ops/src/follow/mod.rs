//! Following log files as they grow, rotate and are truncated. How far each has been read is committed with its
//! records, so a crash neither loses nor repeats a line.
//!
//! | Module | Does |
//! | --- | --- |
//! | `names` | tells from a name whose rotation a file is |
//! | `scan` | lists the files that are there now |
//! | `tracker` | decides which of them are known, which are copies and which are new |
//! | `cursor` | reads one, and notices if it is truncated |
//! | `feed` | commits records and places |

mod cursor;
mod feed;
mod names;
mod place;
mod scan;
mod tracker;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use feed::Feed;
use futures::future::try_join_all;
use scan::{Role, Scanner};
use stylus_pipelines::file::Source;
use tokio::sync::oneshot;
use tracker::Tracker;

use crate::connect::{self, Link};
use crate::exit::usage;
use crate::monitor::table::count;
use crate::project::Project;

/// The time between looks at the files, while they have nothing new.
const PAUSE: Duration = Duration::from_millis(100);
/// With many files, the pause is this many times as long as a look takes.
const PAUSE_PER_LOOK: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How to follow.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    /// Followers of different names keep their own places, and do not fence each other.
    pub(crate) name: Option<&'a str>,
    /// Stop at the files' present ends.
    pub(crate) is_once: bool,
    /// Do not wait for ever for a broker.
    pub(crate) must_end: bool,
}

/// The files that the pipeline's streams would follow now, with their rotations.
pub(crate) fn files(project: &Project) -> anyhow::Result<Vec<PathBuf>> {
    let (file, mut paths) = (&project.pipeline()?.file, Vec::new());
    for source in file.sources.iter().filter(|source| !source.reading.follow.is_empty()) {
        let found = Scanner::new(&file.folder, &source.reading.follow)?.scan(std::iter::empty(), &mut Vec::new());
        paths.extend(found.into_iter().filter(|it| it.role != Role::Beside).map(|it| it.path));
    }
    Ok(paths)
}

/// Follows the files of those `sources` that have any. The inner error is of what could not be read.
pub(crate) async fn all<'a>(
    project: &Project,
    sources: impl Iterator<Item = &'a Source>,
    home: &Link,
    options: Options<'_>,
) -> anyhow::Result<anyhow::Result<()>> {
    let sources = sources.filter(|source| !source.reading.follow.is_empty());
    let outcomes = try_join_all(sources.map(|source| one(project, source, home, options))).await?;
    Ok(outcomes.into_iter().collect())
}

async fn one(
    project: &Project,
    source: &Source,
    home: &Link,
    options: Options<'_>,
) -> anyhow::Result<anyhow::Result<()>> {
    let scanner = Scanner::new(&project.pipeline()?.file.folder, &source.reading.follow)?;
    let log = connect::of_stream(project, &source.name, home, options.must_end)?;
    let (mut feed, places) = Feed::claim(log, source, options.name).await?;
    let (name, target, is_once) = (source.name.clone(), source.into(), options.is_once);
    if !is_once {
        tracing::info!("following {} into {name}", source.reading.follow.join(", "));
    }
    let (done, outcome) = oneshot::channel();
    let thread = move || {
        let mut tracker = Tracker::new(scanner, target, places, is_once);
        let mut follow = || {
            while !done.is_closed() {
                let (started, records) = (std::time::Instant::now(), feed.records);
                tracker.look(&mut feed)?;
                if is_once && !tracker.is_waiting() {
                    tracing::info!("loaded {} of the files that {name} follows", count(feed.records, "new record"));
                    break;
                }
                if feed.records == records {
                    std::thread::sleep((started.elapsed() * PAUSE_PER_LOOK).clamp(PAUSE, LONGEST_PAUSE));
                } else {
                    std::thread::sleep(PAUSE.saturating_sub(started.elapsed()));
                }
            }
            anyhow::Ok(())
        };
        let outcome = follow().map_err(|error| match error.downcast_ref() {
            Some(stylus_client::Error::Fenced { .. }) => usage(format!(
                "another follower has taken over `{name}`. For each machine to follow its own files, give each \
                 `stylus follow` a --name"
            )),
            _ => error,
        });
        let unread = || anyhow::anyhow!("some of what `{name}` follows was not read, as named above");
        let _ = done.send(outcome.map(|()| if tracker.has_faults() { Err(unread()) } else { Ok(()) }));
    };
    std::thread::Builder::new().spawn(thread).context("cannot start a thread")?;
    outcome.await.context("following stopped; please report the lines above")?
}
