//! The start of a stored batch, with the time by which a search among the records' own times goes.

use std::ops::Deref;

use stylus_client::batch::header::{Header, RecordTime};
use stylus_client::batch::stored;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    stored: stored::Head,
    /// The greatest time of its records, or that of the append if they have none.
    pub latest: RecordTime,
}

impl Head {
    /// Reads and verifies the head at the start of `bytes`, or says what is wrong.
    pub fn read(bytes: &[u8]) -> Result<Self, &'static str> {
        let stored = stored::Head::read(bytes)?;
        Ok(Self { stored, latest: Header::read(&bytes[stored::OVERHEAD_BYTES..]).latest.or(stored.appended) })
    }
}

impl Deref for Head {
    type Target = stored::Head;

    fn deref(&self) -> &stored::Head {
        &self.stored
    }
}
