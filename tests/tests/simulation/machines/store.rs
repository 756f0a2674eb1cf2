//! An object store in memory that is slow, fails, and does not always say what it did.
//!
//! Objects are named after RocksDB's bytes, which differ from run to run. So the trace and the order of a listing
//! never depend on a name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use stylus::Timestamp;
use stylus::checkpoint::Store;

use crate::fault::Fault;
use crate::world::World;

const READ_FAULTS: &[(Fault, u32)] = &[(Fault::StoreError, 15), (Fault::StoreStall, 4), (Fault::StoreOutage, 2)];
const WRITE_FAULTS: &[(Fault, u32)] = &[(Fault::StoreError, 15), (Fault::StoreStall, 4), (Fault::StoreUnknown, 30)];

#[derive(Clone)]
pub struct FaultyStore {
    world: Arc<World>,
    objects: Arc<InMemory>,
    /// For each object, when it was written, and its place in a listing.
    stamps: Arc<Mutex<BTreeMap<Path, (Timestamp, u64)>>>,
    away_until: Arc<Mutex<Timestamp>>,
}

impl FaultyStore {
    pub fn open(world: &Arc<World>) -> Store {
        let (objects, stamps, away_until) = Default::default();
        Store::over(Arc::new(Self { world: world.clone(), objects, stamps, away_until }))
    }

    /// A request's way to the store. Returns a fault that has yet to take effect.
    async fn reach(&self, action: &str, path: &Path, faults: &[(Fault, u32)]) -> Result<Option<Fault>> {
        let world = &self.world;
        world.note(format_args!("store: {action} in {}", path.parts().take(4).collect::<Path>()));
        let fault = world.roll(faults).inspect(|fault| world.fire(*fault, "store"));
        if fault == Some(Fault::StoreOutage) {
            *self.away_until.lock() = world.now().plus(world.millis(100..=1500));
        }
        world.pause(if fault == Some(Fault::StoreStall) { 200..=12_000 } else { 0..=4 }).await;
        if fault == Some(Fault::StoreError) || world.now() < *self.away_until.lock() {
            return Err(failure());
        }
        Ok(fault)
    }

    /// Once sent, a write goes on even if its sender crashes.
    async fn write<T: Send + 'static>(
        self,
        (action, path): (&'static str, Path),
        make: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let sent = async move {
            if self.reach(action, &path, WRITE_FAULTS).await? != Some(Fault::StoreUnknown) {
                return make.await;
            }
            tokio::spawn(async move {
                self.world.pause(0..=self.world.pick(&[0, 700])).await;
                make.await
            });
            Err(failure())
        };
        tokio::spawn(sent).await.unwrap()
    }

    fn stamped(&self, object: ObjectMeta) -> ObjectMeta {
        let (written, _) = self.stamps.lock()[&object.location];
        ObjectMeta { last_modified: DateTime::from_timestamp_micros(written.0).unwrap(), ..object }
    }
}

fn failure() -> Error {
    Error::Generic { store: "simulated", source: "a simulated fault".into() }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (store, at) = (self.clone(), path.clone());
        let put = async move {
            let result = store.objects.put_opts(&at, payload, options).await?;
            store.stamps.lock().insert(at, (store.world.now(), store.world.draw(0..=u64::MAX)));
            Ok(result)
        };
        self.clone().write(("put", path.clone()), put).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reach("get", path, READ_FAULTS).await?;
        let found = self.objects.get_opts(path, options).await?;
        Ok(GetResult { meta: self.stamped(found.meta), ..found })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let objects = store.objects.clone();
            store.clone().write(("delete", path.clone()), async move { objects.delete(&path).await.map(|()| path) })
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            store.reach("list", &prefix, READ_FAULTS).await?;
            let mut objects: Vec<_> = store.objects.list(Some(&prefix)).try_collect().await?;
            objects.sort_by_key(|object| store.stamps.lock()[&object.location].1);
            Ok(stream::iter(objects).map(move |object| Ok(store.stamped(object))))
        };
        listing.try_flatten_stream().boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("uploads in parts are not simulated, as no file here is large enough")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        panic!("listings of folders are not simulated, as shards make none")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("copies are not simulated, as shards make none")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated store")
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
