//! The envelope of everything that the runtime stores: one byte of version, then the content.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// A stored format and its newest version.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// What messages call it.
    pub name: &'static str,
    /// The version that this build writes.
    pub version: u8,
}

impl Format {
    /// `value` as MessagePack, with fields by position. New fields go last and need a default.
    pub fn encode(self, value: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = vec![self.version];
        rmp_serde::encode::write(&mut bytes, value)
            .map_err(|cause| Error::Failed(format!("cannot encode a {}: {cause}", self.name)))?;
        Ok(bytes)
    }

    /// The value that [`Self::encode`] wrote.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T> {
        rmp_serde::from_slice(self.content(bytes)?).map_err(|cause| self.damaged(cause))
    }

    /// The bytes after the version, if this build can read that version.
    pub fn content(self, bytes: &[u8]) -> Result<&[u8]> {
        match bytes.split_first() {
            Some((&version, content)) if version == self.version => Ok(content),
            Some((&version, _)) if version > self.version => Err(Error::Refused(format!(
                "a {} has format version {version}, and this release reads up to {}; use a newer release",
                self.name, self.version
            ))),
            _ => Err(self.damaged("it has no version")),
        }
    }

    /// The error for content that cannot be read.
    pub fn damaged(self, cause: impl std::fmt::Display) -> Error {
        Error::Damaged(format!("a {} is damaged: {cause}", self.name))
    }
}
