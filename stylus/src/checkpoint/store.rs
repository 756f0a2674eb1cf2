//! The object store that a pipeline's checkpoints are uploaded to.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;

use super::location::{Bucket, Location, Place};
use super::secrets::Secrets;
use crate::error::failed;
use crate::state::server::Server;
use crate::{Error, Result};

/// A place in an object store. Opening one sends nothing, so a store that is away delays no start.
#[derive(Clone)]
pub struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) root: Key,
    /// The same back end, if it is a folder.
    pub(super) folder: Option<Arc<LocalFileSystem>>,
    /// How far back some uploads are kept for replays.
    pub(super) history: Duration,
    label: String,
    secrets: Arc<Secrets>,
    server: Option<Arc<dyn Server>>,
}

impl Store {
    /// The store at `location`. A cloud's settings and credentials come from the environment.
    pub fn open(location: &Location) -> Result<Self> {
        match &location.0 {
            Place::Folder(folder) => Self::folder(folder),
            Place::Bucket(bucket) => Self::bucket(bucket),
        }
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
        let root = Key::from_absolute_path(&plain).map_err(failed("use as a store", folder))?;
        let objects = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self { root, folder: Some(objects.clone()), label: plain.display().to_string(), ..Self::over(objects) })
    }

    fn bucket(bucket: &Bucket) -> Result<Self> {
        let refuse = |why: String| Error::Refused(format!("cannot use the store at {bucket}: {why}"));
        let variables = bucket.cloud.variables();
        bucket.cloud.check(&variables).map_err(refuse)?;
        let secrets = Arc::new(Secrets::among(&variables));
        let objects = bucket.cloud.client(&bucket.name).map_err(|cause| {
            refuse(format!("{}; look at the {}* variables", secrets.describe(&cause), bucket.cloud.prefix()))
        })?;
        Ok(Self {
            objects,
            root: bucket.root.clone(),
            folder: None,
            label: bucket.to_string(),
            secrets,
            server: None,
            history: Duration::ZERO,
        })
    }

    /// A store over any back end.
    pub fn over(objects: Arc<dyn ObjectStore>) -> Self {
        let label = objects.to_string();
        Self {
            label,
            objects,
            root: Key::default(),
            folder: None,
            secrets: Arc::default(),
            server: None,
            history: Duration::ZERO,
        }
    }

    /// With a `server`, a shard keeps its state and its checkpoints there. It then reads the objects only if the server
    /// has nothing to start from, and only a reset writes them.
    #[must_use]
    pub fn with_server(self, server: Option<Arc<dyn Server>>) -> Self {
        Self { server, ..self }
    }

    pub(crate) fn server(&self) -> Option<&Arc<dyn Server>> {
        self.server.as_ref()
    }

    /// The back end, and the key in it that this store begins at.
    pub fn objects(&self) -> (&Arc<dyn ObjectStore>, &Key) {
        (&self.objects, &self.root)
    }

    /// The file that holds `key`, if the store is a folder.
    pub fn file(&self, key: &Key) -> Option<PathBuf> {
        self.folder.as_ref()?.path_to_filesystem(key).ok()
    }

    /// The same, keeping a thinned `history` of uploads.
    #[must_use]
    pub fn keeping(self, history: Duration) -> Self {
        Self { history, ..self }
    }

    /// Every error of the back end goes through here, which takes the secrets out.
    pub fn fault(&self, action: &str, cause: &object_store::Error) -> Error {
        Error::Failed(format!("cannot {action} the store at {self}: {}", self.secrets.describe(cause)))
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// Not derived, as a client holds its credentials.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.label).finish()
    }
}
