//! From a frame to a request that is safe to decode, and from an answer to a frame.

mod apis;
pub mod fetched;
mod parts;
mod shape;

use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::Encodable;

pub use self::apis::{APIS, Api};
pub use self::parts::Parts;

/// What is needed to answer a request.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

/// A request whose every count and length is backed by its bytes.
pub struct Checked {
    pub envelope: Envelope,
    pub client_id: String,
    /// `None` for an `ApiVersions` request of a version that cannot be read, which still gets an answer.
    pub body: Option<Bytes>,
    /// The items in all its lists.
    pub items: usize,
}

/// The error that closes a connection. `why` continues "closed the connection of the client:".
pub fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.to_string())
}

pub fn check(mut frame: Bytes) -> io::Result<Checked> {
    let api = Api::find(frame.try_get_i16().map_err(invalid)?)?;
    let (key, version) = (api.key, frame.try_get_i16().map_err(invalid)?);
    let envelope = Envelope { key, version, correlation_id: frame.try_get_i32().map_err(invalid)? };
    if !api.versions.contains(&version) {
        if key == ApiKey::ApiVersions {
            return Ok(Checked { envelope, client_id: String::new(), body: None, items: 0 });
        }
        return Err(invalid(format!("it sent version {version} of {key:?}, which the broker does not offer")));
    }
    let malformed = |why| invalid(format!("version {version} of its {key:?} request {why}"));
    let mut walk = shape::Walk::new(&frame, version, key.request_header_version(version) >= 2);
    let client_id = String::from_utf8_lossy(walk.header().map_err(malformed)?).into_owned();
    let body = frame.slice(frame.len() - walk.bytes_left()..);
    let items = walk.body(api.fields).map_err(malformed)?;
    Ok(Checked { envelope, client_id, body: Some(body), items })
}

impl Envelope {
    pub fn frame(&self, response: &impl Encodable) -> io::Result<Vec<u8>> {
        let mut frame = self.begin(response.compute_size(self.version).map_err(io::Error::other)?)?;
        response.encode(&mut frame, self.version).map_err(io::Error::other)?;
        Ok(frame)
    }

    /// The start of a frame, with room for a body of `bytes`.
    pub fn begin(&self, bytes: usize) -> io::Result<Vec<u8>> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let version = self.key.response_header_version(self.version);
        let bytes = bytes + header.compute_size(version).map_err(io::Error::other)?;
        let mut frame = Vec::with_capacity(size_of::<i32>() + bytes);
        frame.put_i32(bytes.try_into().map_err(io::Error::other)?);
        header.encode(&mut frame, version).map_err(io::Error::other)?;
        Ok(frame)
    }
}
