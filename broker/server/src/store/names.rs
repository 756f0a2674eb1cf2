//! The names of segments, such as `requests@1s-3of4-00000000000000052000.segment`: the stream, its number, `s` for a
//! source or `o` if it is owned, the partition, the count that it was made under, and the first offset. That is enough
//! to do without the catalog.

use stylus_client::protocol::{Retention, StreamConfig};
use stylus_client::{Offset, Timestamp, limits};

use super::catalog::Stream;

/// How the name of every segment ends.
pub const SEGMENT_SUFFIX: &str = ".segment";

impl Stream {
    /// The name of the segment of `partition` that begins at `start`.
    pub fn file(&self, partition: u32, start: Offset) -> String {
        let StreamConfig { name, partitions, owned, .. } = &self.config;
        let partitions = self.outgrown.iter().find(|count| **count > partition).unwrap_or(partitions);
        let kind = if *owned { 'o' } else { 's' };
        format!("{name}@{}{kind}-{partition}of{partitions}-{:020}{SEGMENT_SUFFIX}", self.number, start.0)
    }

    /// The stream that a segment's name describes, empty and kept for ever; its partition; and its first offset.
    pub fn of_file(file: &str) -> Option<(Self, u32, Offset)> {
        let (name, rest) = file.strip_suffix(SEGMENT_SUFFIX)?.split_once('@')?;
        let (number, rest) = rest.split_once('-')?;
        let (partition, rest) = rest.split_once("of")?;
        let (partitions, start) = rest.split_once('-')?;
        let partitions = partitions.parse().ok().filter(|count| *count <= limits::PARTITIONS)?;
        let (partition, start) = (partition.parse().ok()?, Offset(start.parse().ok()?));
        let owned = number.ends_with('o');
        let config = StreamConfig { name: name.into(), partitions, retention: Retention::default(), owned };
        let stream = Self::new(config, number.trim_end_matches(['o', 's']).parse().ok()?, Timestamp::default());
        (partition < partitions && stream.file(partition, start) == file).then_some((stream, partition, start))
    }
}
