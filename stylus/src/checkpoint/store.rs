//! The object store that a pipeline's checkpoints are uploaded to.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::Url;

use crate::error::failed;
use crate::{Error, Result};

/// A place in an object store. Naming one touches nothing, so a store that is away delays no start.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) root: object_store::path::Path,
    label: String,
}

impl Store {
    /// The store at `location`: a `file://` URL, or a path, which is taken relative to `base`.
    pub fn at(location: &str, base: &Path) -> Result<Self> {
        let folder = match location.split_once("://") {
            None => PathBuf::from(location),
            Some(("file", path)) => {
                Url::parse(location).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| path.into())
            }
            Some((scheme, _)) => {
                return Err(Error::Refused(format!(
                    "this release has no `{scheme}://` store; give a folder, as a path or a file:// URL"
                )));
            }
        };
        Self::folder(&base.join(folder))
    }

    /// The store in a folder, which is made when it is first written.
    pub fn folder(folder: &Path) -> Result<Self> {
        let mut plain = PathBuf::new();
        // Object paths cannot hold `..`.
        for part in std::path::absolute(folder).map_err(failed("find", folder))?.components() {
            match part {
                std::path::Component::ParentDir => {
                    plain = plain.join("..").canonicalize().map_err(failed("find", folder))?
                }
                part => plain.push(part),
            }
        }
        let root = object_store::path::Path::from_absolute_path(&plain).map_err(failed("use as a store", folder))?;
        let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self { objects, root, label: plain.display().to_string() })
    }

    /// A store over any back end.
    pub fn over(objects: Arc<dyn ObjectStore>) -> Self {
        Self { label: objects.to_string(), objects, root: object_store::path::Path::default() }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
