//! The files that a stream's globs match, and those beside them that rotation may have made.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::names;
use super::place::{Place, Stamp};
use crate::transfer::origin;

/// For one stream, with their rotations. Each commit lists them all.
pub(super) const FILES: usize = 1_000;

pub(super) struct Scanner {
    /// That of the pipeline file.
    folder: PathBuf,
    globs: Vec<String>,
}

pub(super) struct Found {
    pub(super) path: PathBuf,
    /// The name of its log, as a [`Place`] has it.
    pub(super) name: String,
    pub(super) role: Role,
    /// A glob matches it.
    pub(super) is_matched: bool,
    pub(super) stamp: Stamp,
    pub(super) device: u64,
    /// See [`names::date`].
    date: Vec<u64>,
}

/// In the order in which they are read.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Role {
    /// With its age.
    Rotated(Reverse<u32>),
    /// No glob matches it, so it is read only if it turns out to be a known file.
    Beside,
    Current,
}

impl Found {
    pub(super) fn is_rotated(&self) -> bool {
        matches!(self.role, Role::Rotated(_))
    }

    /// Whether its name could be one that rotation gave to the log `name`.
    pub(super) fn is_akin(&self, name: &str) -> bool {
        let (own, other) = (Path::new(&self.name), Path::new(name));
        own.parent() == other.parent() && names::is_akin(&file_name(own), &file_name(other))
    }
}

impl Scanner {
    pub(super) fn new(folder: &Path, globs: &[String]) -> anyhow::Result<Self> {
        Ok(Self { folder: Path::new(".").join(folder).canonicalize()?, globs: globs.into() })
    }

    /// Oldest first. What cannot be listed goes to `faults`.
    pub(super) fn scan<'a>(&self, known: impl Iterator<Item = &'a Place>, faults: &mut Vec<String>) -> Vec<Found> {
        let matched = self.matched(faults);
        let known: Vec<_> = known.collect();
        let inodes: HashSet<_> = known.iter().filter(|it| it.gone.is_none()).map(|it| it.stamp.inode).collect();
        let mut logs = BTreeMap::<PathBuf, BTreeSet<String>>::new();
        for path in known.iter().map(|place| self.folder.join(&place.name)).chain(matched.iter().cloned()) {
            logs.entry(path.parent().unwrap_or(&path).into()).or_default().insert(file_name(&path));
        }
        let mut found = Vec::new();
        for (folder, logs) in &logs {
            let mut entries: BTreeSet<_> = matched.iter().filter(|it| it.parent() == Some(folder)).cloned().collect();
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let name = file_name(&entry.path());
                if inodes.contains(&entry.ino()) || logs.iter().any(|log| names::is_akin(&name, log)) {
                    entries.insert(entry.path());
                }
            }
            for path in entries {
                let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { continue };
                let own = file_name(&path);
                let (name, role) = match names::bases(&own).filter(|(base, _)| logs.contains(*base)).last() {
                    Some((base, age)) => (base, Role::Rotated(Reverse(age))),
                    None if matched.contains(&path) => (own.as_str(), Role::Current),
                    None => (own.as_str(), Role::Beside),
                };
                // A log that the globs have ceased to name is not followed, nor are its rotations.
                let role =
                    if role == Role::Current || is_named(&folder.join(name), &matched) { role } else { Role::Beside };
                let (date, stamp) = (names::date(&own, name), Stamp::from(&file));
                let name = folder.strip_prefix(&self.folder).unwrap_or(folder).join(name).to_string_lossy().into();
                let is_matched = matched.contains(&path);
                found.push(Found { path, name, role, is_matched, stamp, device: file.dev(), date });
            }
        }
        found.sort_by_cached_key(|it| (it.role, it.date.clone(), it.stamp.modified));
        // A file may have two names.
        let mut seen = HashSet::new();
        found.reverse();
        found.retain(|it| seen.insert((it.device, it.stamp.inode)));
        found.reverse();
        found
    }

    /// The hash of the globs.
    pub(super) fn globs(&self) -> u64 {
        xxh3_64(self.globs.join("\0").as_bytes())
    }

    fn matched(&self, faults: &mut Vec<String>) -> BTreeSet<PathBuf> {
        let mut matched = BTreeSet::new();
        for glob in &self.globs {
            let (plain, escaped) = (self.folder.join(glob), glob::Pattern::escape(&self.folder.to_string_lossy()));
            let path = if plain.exists() { plain } else { Path::new(&escaped).join(glob) };
            let mut files = Vec::new();
            faults.extend(origin::list(&path, &mut files).err().map(|error| format!("{error:#}")));
            // Rotations lie beside a link's target.
            matched.extend(files.iter().filter_map(|file| file.canonicalize().ok()));
        }
        matched
    }
}

/// The rotations of its log that come before `found`, as they are now. None if they are being renamed.
pub(super) fn older_rotations(found: &Found) -> Option<Vec<Stamp>> {
    let (base, mut rotations) = (file_name(Path::new(&found.name)), Vec::new());
    for entry in found.path.parent()?.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let Some(age) = names::age(&name, &base) else { continue };
        let file = entry.metadata().ok()?;
        rotations.extend(file.is_file().then(|| (Reverse(age), names::date(&name, &base), Stamp::from(&file))));
    }
    rotations.sort_by_cached_key(|(age, date, stamp)| (*age, date.clone(), stamp.modified));
    Some(rotations.into_iter().map(|(.., stamp)| stamp).take_while(|it| it.inode != found.stamp.inode).collect())
}

/// Between a rename and the making of the next file, no file has a log's name.
fn is_named(log: &Path, matched: &BTreeSet<PathBuf>) -> bool {
    matched.contains(log) || !log.exists()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
