//! One client's way to a store. It notes each operation, and can hold or fail them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    List,
    Get,
    Put,
    Begin,
    Part,
    Complete,
    Abort,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub kind: Kind,
    pub key: Key,
}

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Open,
    /// Operations wait, from the one with this number on.
    HoldFrom(usize),
    /// The writing of a manifest waits.
    HoldManifests,
    Fail,
    FailOnly(Kind),
}

#[derive(Clone, Debug)]
pub struct Gate {
    inner: Arc<dyn ObjectStore>,
    rule: watch::Sender<Rule>,
    /// Those that have been let through.
    passed: Arc<Mutex<Vec<Operation>>>,
    is_holding: Arc<Mutex<bool>>,
}

impl Operation {
    pub fn is_on_manifest(&self) -> bool {
        self.key.as_ref().contains("/manifests/")
    }
}

impl Gate {
    pub fn new(inner: Arc<dyn ObjectStore>, rule: Rule) -> Self {
        Self { inner, rule: watch::Sender::new(rule), passed: Arc::default(), is_holding: Arc::default() }
    }

    pub fn set(&self, rule: Rule) {
        *self.is_holding.lock() = false;
        self.rule.send_replace(rule);
    }

    pub fn passed(&self) -> Vec<Operation> {
        self.passed.lock().clone()
    }

    pub fn is_holding(&self) -> bool {
        *self.is_holding.lock()
    }

    async fn pass(&self, kind: Kind, key: &Key) -> Result<()> {
        let operation = Operation { kind, key: key.clone() };
        let is_free = |rule: &Rule| {
            let is_held = match *rule {
                Rule::HoldFrom(number) => self.passed.lock().len() >= number,
                Rule::HoldManifests => kind == Kind::Put && operation.is_on_manifest(),
                _ => false,
            };
            *self.is_holding.lock() = is_held;
            !is_held
        };
        let rule = *self.rule.subscribe().wait_for(is_free).await.unwrap();
        if matches!(rule, Rule::Fail) || matches!(rule, Rule::FailOnly(failing) if failing == kind) {
            return Err(Error::Generic { store: "gate", source: "closed".into() });
        }
        self.passed.lock().push(operation);
        Ok(())
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the gate")
    }
}

#[async_trait]
impl ObjectStore for Gate {
    async fn put_opts(&self, key: &Key, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.pass(Kind::Put, key).await?;
        self.inner.put_opts(key, payload, options).await
    }

    async fn put_multipart_opts(&self, key: &Key, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.pass(Kind::Begin, key).await?;
        let inner = self.inner.put_multipart_opts(key, options).await?;
        Ok(Box::new(Parts { gate: self.clone(), key: key.clone(), inner }))
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        self.pass(Kind::Get, key).await?;
        self.inner.get_opts(key, options).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Key>>) -> BoxStream<'static, Result<Key>> {
        let gate = self.clone();
        let delete = move |key: Key| {
            let gate = gate.clone();
            async move {
                gate.pass(Kind::Delete, &key).await?;
                gate.inner.delete(&key).await.map(|()| key)
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, under: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (gate, under) = (self.clone(), under.cloned().unwrap_or_default());
        let list = async move { gate.pass(Kind::List, &under).await.map(|()| gate.inner.list(Some(&under))) };
        stream::once(list).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, under: Option<&Key>) -> Result<ListResult> {
        panic!("a shard has no need to list the folders of {under:?}")
    }

    async fn copy_opts(&self, from: &Key, _: &Key, _: CopyOptions) -> Result<()> {
        panic!("a shard has no need to copy {from}")
    }
}

#[derive(Debug)]
struct Parts {
    gate: Gate,
    key: Key,
    inner: Box<dyn MultipartUpload>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let (gate, key, put) = (self.gate.clone(), self.key.clone(), self.inner.put_part(part));
        Box::pin(async move {
            gate.pass(Kind::Part, &key).await?;
            put.await
        })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.gate.pass(Kind::Complete, &self.key).await?;
        self.inner.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.gate.pass(Kind::Abort, &self.key).await?;
        self.inner.abort().await
    }
}
