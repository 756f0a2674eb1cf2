//! Files as people save them, into JSON records, in bounded memory.
//!
//! A [`Reader`] takes bytes from anywhere, and opens no file but a temporary one. They pass through four stages:
//!
//! | Stage | Does |
//! | --- | --- |
//! | `unpack` | undoes gzip, zstd and UTF-16, and has `parquet` decode Parquet |
//! | `detect` | picks a syntax, from the stream's settings, the file's name and its first bytes |
//! | `syntax` | finds where each record ends, and writes it as JSON |
//! | `survey` | compares the records with the declared columns, to say what looks wrong |
//!
//! What does not fit its syntax is handed on as it came, so that nodes reject it with a trace. Only a form that
//! could be misread stops a reader.

mod cell;
mod detect;
pub mod infer;
pub mod limits;
mod number;
mod parquet;
mod piece;
mod reader;
mod survey;
mod syntax;
mod units;
mod unpack;

pub use piece::{End, Error, Note, Piece};
pub use reader::Reader;
use stylus::schema::Column;
use stylus_pipelines::file::{Reading, Source};
pub use units::Prefix;
pub use unpack::is_start_of;

/// What records are read for. The default is a stream of which nothing is known.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The declared columns.
    pub columns: Vec<Column>,
    /// The one that no record can do without.
    pub time: Option<String>,
    /// How files are read.
    pub reading: Reading,
}

impl From<&Source> for Target {
    fn from(source: &Source) -> Self {
        Self { columns: source.columns.clone(), time: source.time.clone(), reading: source.reading.clone() }
    }
}

/// How an input's bytes arrive, and whether more may come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// All are there.
    Whole,
    /// A file whose writer may be in the middle of a record, which is then left for a later reader.
    Growing,
    /// A pipe: records are handed on without waiting for more.
    Live,
    /// A log that is followed. After [`End::Done`] the reader can be asked again, for what has been written since.
    Followed,
    /// The body of a request. It is whole, and may not be Parquet, which can take much more memory than its size.
    Sent,
}
