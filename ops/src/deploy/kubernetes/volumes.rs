//! How pods get the pipeline's files and folders: a ConfigMap, Secrets that the user makes, and claims.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{claim, labels, metadata, name};
use crate::deploy::Options;
use crate::deploy::container::{TLS, hash, inside};
use crate::deploy::needs::Folder;
use crate::deploy::plan::{Plan, Role};
use crate::exit::usage;

const CONFIG_MAP_BYTES: usize = 1 << 20;
/// Some are programs.
const FILE_MODE: u32 = 0o555;

pub(super) struct Volumes<'a> {
    pub(super) objects: Vec<Value>,
    /// The files that the user must put in a Secret.
    pub(super) secret_keys: Vec<String>,
    /// Those of every pod.
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    /// By their places in the container.
    claims: BTreeMap<String, Claim<'a>>,
}

struct Claim<'a> {
    part: String,
    name: String,
    folders: Vec<&'a Folder>,
}

impl<'a> Volumes<'a> {
    pub(super) fn new(plan: &'a Plan<'_>, options: &Options) -> anyhow::Result<Self> {
        let (volumes, mounts) =
            (json!({ "name": "tmp", "emptyDir": {} }), json!({ "name": "tmp", "mountPath": "/tmp" }));
        let (objects, secret_keys, claims) = Default::default();
        let mut all = Self { objects, secret_keys, volumes: vec![volumes], mounts: vec![mounts], claims };
        all.add_config_map(plan)?;
        let secrets = all.mount("files", plan.needs.secrets.iter())?;
        if !secrets.is_empty() {
            all.volumes.push(json!({ "name": "files", "secret": { "secretName": name(plan, "files") } }));
            all.secret_keys = secrets.into_keys().collect();
        }
        if options.tls {
            all.volumes.push(json!({ "name": "tls", "secret": { "secretName": name(plan, "tls") } }));
            all.mounts.push(json!({ "name": "tls", "mountPath": TLS, "readOnly": true }));
        }
        all.add_claims(plan, options)?;
        Ok(all)
    }

    /// A pod's volumes, and its mounts with each after the one that holds it.
    pub(super) fn of(&self, role: &Role) -> (Vec<Value>, Vec<Value>) {
        let (mut volumes, mut mounts) = (self.volumes.clone(), self.mounts.clone());
        for (place, claim) in self.claims.iter().filter(|(_, it)| it.folders.iter().any(|it| it.is_used_by(role))) {
            volumes.push(json!({ "name": claim.part, "persistentVolumeClaim": { "claimName": claim.name } }));
            mounts.push(json!({ "name": claim.part, "mountPath": place }));
        }
        mounts.sort_by_key(|mount| mount["mountPath"].as_str().map(String::from));
        (volumes, mounts)
    }

    /// Its name changes with its contents, so that pods are replaced, and one that restarts keeps the files that it had.
    fn add_config_map(&mut self, plan: &Plan<'_>) -> anyhow::Result<()> {
        let mut map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "immutable": true });
        let mut room = CONFIG_MAP_BYTES;
        for (key, path) in self.mount("pipeline", plan.needs.files.iter())? {
            let (path, mut bytes) = (plan.folder.join(path), Vec::new());
            let read = std::fs::File::open(&path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut bytes));
            let read = read.map_err(|cause| usage(format!("cannot read {}: {cause}", path.display())))?;
            room = room.checked_sub(read).ok_or_else(|| {
                usage(format!(
                    "with {}, the pipeline's files pass the 1 MiB of a ConfigMap; put the large ones in the image",
                    path.display()
                ))
            })?;
            match String::from_utf8(bytes) {
                Ok(text) => map["data"][key] = text.into(),
                Err(other) => map["binaryData"][key] = BASE64_STANDARD.encode(other.as_bytes()).into(),
            }
        }
        let name = name(plan, &format!("pipeline-{}", hash(map.to_string().as_bytes())));
        map["metadata"] = json!({ "name": name, "labels": labels(plan, "pipeline") });
        self.volumes.push(json!({ "name": "pipeline", "configMap": { "name": name, "defaultMode": FILE_MODE } }));
        self.objects.push(map);
        Ok(())
    }

    /// Mounts each file by itself, under a key of `volume`. Returns the keys.
    fn mount<'p>(
        &mut self,
        volume: &str,
        files: impl Iterator<Item = &'p std::path::PathBuf>,
    ) -> anyhow::Result<BTreeMap<String, &'p Path>> {
        let places = files.map(|path| Ok((inside(path)?, path))).collect::<anyhow::Result<BTreeMap<_, _>>>()?;
        let mut keys = BTreeMap::new();
        for (place, path) in places {
            let key = key(&path.to_string_lossy());
            self.mounts.push(json!({ "name": volume, "mountPath": place, "subPath": key, "readOnly": true }));
            keys.insert(key, path.as_path());
        }
        Ok(keys)
    }

    fn add_claims(&mut self, plan: &'a Plan<'_>, options: &Options) -> anyhow::Result<()> {
        for folder in &plan.needs.folders {
            let place = inside(&folder.path)?;
            let part = format!("folder-{}", hash(place.as_bytes()));
            let claim =
                self.claims.entry(place).or_insert(Claim { name: name(plan, &part), part, folders: Vec::new() });
            claim.folders.push(folder);
        }
        for (place, Claim { part, folders, .. }) in &self.claims {
            let users = plan.services.iter().filter(|service| folders.iter().any(|it| it.is_used_by(&service.role)));
            // Some other pod writes what is followed.
            let is_shared = users.map(|it| it.shards).sum::<u32>() > 1 || folders.iter().any(|it| !it.is_written());
            let mut metadata = metadata(plan, part);
            metadata["annotations"] = json!({ "stylus/folder": place });
            let spec = claim(options, if is_shared { "ReadWriteMany" } else { "ReadWriteOnce" });
            self.objects.push(
                json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec }),
            );
        }
        Ok(())
    }
}

/// The path itself if it can be a key, and otherwise a likeness of it after its hash.
fn key(path: &str) -> String {
    let plain = path.replace(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it), "_");
    let end = &plain[plain.len().saturating_sub(200)..];
    if end == path && !path.starts_with("..") { plain } else { format!("{}-{end}", hash(path.as_bytes())) }
}
