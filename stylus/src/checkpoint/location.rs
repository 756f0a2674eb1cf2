//! Where a store is. Reading this needs no credentials, so commands that never use the store have none.

use std::fmt;
use std::path::{Path, PathBuf};

use object_store::path::Path as Key;
use url::Url;

use super::cloud::Cloud;
use crate::{Error, Result};

/// The place of a [`Store`](super::Store).
#[derive(Clone, Debug)]
pub struct Location(pub(super) Place);

#[derive(Clone, Debug)]
pub(super) enum Place {
    Folder(PathBuf),
    Bucket(Bucket),
}

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub(super) cloud: Cloud,
    pub(super) name: String,
    pub(super) root: Key,
}

impl Location {
    /// Reads an `s3://`, `gs://`, `az://` or `file://` URL, or a path, which is taken relative to `base`.
    /// An error never repeats the text, which may hold a secret.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let place = match text.split_once(':') {
            Some(("file", rest)) if let Some(path) = rest.strip_prefix("//") => {
                let absolute = Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                Place::Folder(base.join(absolute.unwrap_or_else(|| path.into())))
            }
            Some((scheme, rest)) if let Some(cloud) = Cloud::of(scheme) => Place::Bucket(Bucket::parse(cloud, rest)?),
            _ if text.contains("://") => {
                return Err(Error::Refused(
                    "a store's URL begins with s3://, gs://, az:// or file://. For another server that speaks S3, \
                     use s3:// and put its address in AWS_ENDPOINT_URL"
                        .into(),
                ));
            }
            _ => Place::Folder(base.join(text)),
        };
        Ok(Self(place))
    }

    /// None for a bucket.
    pub fn folder(&self) -> Option<&Path> {
        if let Place::Folder(folder) = &self.0 { Some(folder) } else { None }
    }
}

impl Bucket {
    fn parse(cloud: Cloud, text: &str) -> Result<Self> {
        let refuse = |why: &str| Error::Refused(format!("the store's URL {why}; write it as {cloud}://BUCKET/PATH"));
        let text = text.strip_prefix("//").ok_or_else(|| refuse("lacks its two slashes"))?;
        if text.contains(['@', '?', '#']) {
            let prefix = cloud.prefix();
            return Err(refuse(&format!("cannot hold credentials or settings, which come from {prefix}* variables")));
        }
        let (name, path) = text.split_once('/').unwrap_or((text, ""));
        if !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Err(refuse("names no bucket"));
        }
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(refuse("has more than letters, digits, `-`, `_` and `.` in the name of its bucket"));
        }
        let root = Key::parse(path).map_err(|_| refuse("has `//`, `.`, `..` or a control character in its path"))?;
        Ok(Self { cloud, name: name.into(), root })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Folder(folder) => folder.display().fmt(f),
            Place::Bucket(bucket) => bucket.fmt(f),
        }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.cloud, self.name, self.root)
    }
}
