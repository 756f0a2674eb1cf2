//! A listing, put in order. Pure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stylus::Offset;

use crate::{File, Generation};

/// The files of one generation.
#[derive(Clone, Debug)]
pub struct History {
    /// Whose offsets they hold.
    pub generation: Generation,
    /// Both the starts and the ends of each partition's files rise.
    partitions: BTreeMap<u32, Vec<File>>,
}

impl History {
    /// One with no files.
    pub fn empty(generation: Generation) -> Self {
        Self { generation, partitions: BTreeMap::new() }
    }

    /// One for each generation among `files`, the oldest first. A file that adds no record is left out.
    pub(crate) fn all(mut files: Vec<File>) -> Vec<Self> {
        files.sort_by_key(|file| (file.offsets.start, Reverse(file.offsets.end)));
        let mut all = BTreeMap::new();
        for file in files {
            let history = all.entry(file.generation).or_insert_with(|| Self::empty(file.generation));
            let files = history.partitions.entry(file.partition).or_default();
            if files.last().is_none_or(|last| last.offsets.end < file.offsets.end) {
                files.push(file);
            }
        }
        let mut all: Vec<_> = all.into_values().collect();
        all.sort_by_cached_key(|history| history.files().map(|file| *file.appended.end()).max());
        all
    }

    /// Every file, by partition and then by offset.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.partitions.values().flatten()
    }

    /// Each partition that has files, with those in the order of their offsets.
    pub fn partitions(&self) -> impl Iterator<Item = (u32, &[File])> {
        self.partitions.iter().map(|(&partition, files)| (partition, files.as_slice()))
    }

    /// The file that holds `offset`.
    pub fn holding(&self, partition: u32, offset: Offset) -> Option<&File> {
        self.files_from(partition, offset).first().filter(|file| file.offsets.start <= offset)
    }

    /// The files of a partition that hold offsets at or after `from`, in order.
    pub fn files_from(&self, partition: u32, from: Offset) -> &[File] {
        let files = self.partitions.get(&partition).map_or(&[][..], Vec::as_slice);
        &files[files.partition_point(|file| file.offsets.end <= from)..]
    }
}
