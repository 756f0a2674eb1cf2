//! The file as the decoder reads it, which must not allocate whatever a header claims.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use ::parquet::errors::{ParquetError, Result};
use ::parquet::file::reader::{ChunkReader, Length};
use bytes::Bytes;

use crate::limits::PARQUET_PAGE_BYTES;

/// In Thrift, the next field of a structure, which is a 32-bit number.
const NEXT_NUMBER: u8 = 0x15;

pub(super) struct Pages {
    file: File,
    bytes: u64,
}

impl Pages {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file })
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for Pages {
    type T = BufReader<File>;

    /// Each page's header is read through here. It begins with the page's type and its decompressed size.
    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader = self.file.get_read(start)?;
        if let [NEXT_NUMBER, _, NEXT_NUMBER, rest @ ..] = reader.fill_buf()? {
            let length = rest.iter().take(5).position(|byte| byte & 0x80 == 0).map_or(rest.len().min(5), |at| at + 1);
            let zigzag = rest[..length].iter().rev().fold(0, |size, byte| size << 7 | u64::from(byte & 0x7f));
            check(zigzag / 2)?;
        }
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        check(length as u64)?;
        self.file.get_bytes(start, length)
    }
}

fn check(bytes: u64) -> Result<()> {
    if bytes > PARQUET_PAGE_BYTES {
        return Err(ParquetError::General(format!("a page or the footer has over {} MiB", PARQUET_PAGE_BYTES >> 20)));
    }
    Ok(())
}
