//! What a pipeline's processes need beside the program. Paths are as the file has them: absolute, or from its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;
use stylus::checkpoint::Location;

use super::imports;
use super::plan::Role;
use crate::exit::usage;
use crate::project::Project;

/// The settings and credentials of each kind of store, which the file does not name.
const CLOUDS: [(&str, &[&str]); 3] = [
    (
        "s3:",
        &[
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            "AWS_REGION",
            "AWS_ENDPOINT_URL",
            "AWS_ALLOW_HTTP",
        ],
    ),
    ("gs:", &["GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN", "GOOGLE_BASE_URL", "GOOGLE_ALLOW_HTTP"]),
    (
        "az:",
        &[
            "AZURE_STORAGE_ACCOUNT_NAME",
            "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_SAS_TOKEN",
            "AZURE_STORAGE_ENDPOINT",
            "AZURE_ALLOW_HTTP",
        ],
    ),
];
/// The image has its own.
const SYSTEM_CERTIFICATES: &str = "/etc/ssl/certs";

#[derive(Default)]
pub(super) struct Needs {
    /// The pipeline file, queries, scripts and programs.
    pub(super) files: BTreeSet<PathBuf>,
    /// Certificates and keys, which are never copied.
    pub(super) secrets: BTreeSet<PathBuf>,
    pub(super) folders: Vec<Folder>,
    /// Each with whether it must be set.
    pub(super) variables: BTreeMap<String, bool>,
    /// The interpreters and programs that an image must have.
    pub(super) programs: BTreeSet<String>,
}

pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// The one service that uses it, if not all do.
    pub(super) user: Option<Role>,
}

impl Needs {
    pub(super) fn find(project: &Project, folder: &Path, file_name: &Path) -> anyhow::Result<Self> {
        let file = &project.pipeline()?.file;
        let (settings, variables) = (&file.written.settings, file.written.variables.clone());
        if let Some(name) = variables.keys().find(|name| !is_variable(name)) {
            return Err(usage(format!("a service cannot be given the variable {name:?}; use letters, digits and `_`")));
        }
        let mut needs = Self { files: [file_name.into()].into(), variables, ..Self::default() };
        needs.add_location(store_flag(project)?.as_deref().or(settings["checkpoints"]["store"].as_str()), None)?;
        needs.add_kafka(&settings["kafka"]["properties"], "");
        for (_, source) in entries(&settings["streams"]).chain(entries(&settings["tables"])) {
            needs.add_kafka(&source["kafka"]["properties"], "");
            needs.add_location(archive(source), None)?;
        }
        for glob in file.sources.iter().flat_map(|source| &source.reading.follow) {
            needs.folders.push(Folder { path: followed(glob, folder), user: Some(Role::Follow) });
        }
        for (name, node) in entries(&settings["nodes"]) {
            needs.add_code(node, folder);
            needs.add_sink(name, &node["sink"])?;
            needs.add_location(archive(node), None)?;
        }
        needs.secrets.retain(|path| !path.starts_with(SYSTEM_CERTIFICATES));
        Ok(needs)
    }

    fn add_code(&mut self, node: &Value, folder: &Path) {
        self.files.extend(node["sql_file"].as_str().map(PathBuf::from));
        if let Some(script) = node["python"].as_str() {
            self.files.extend(imports::with_modules(script.as_ref(), folder));
        }
        self.programs.extend(node["interpreter"].as_str().map(String::from));
        for (index, word) in node["command"].as_array().into_iter().flatten().filter_map(Value::as_str).enumerate() {
            let path = Path::new(word);
            if path.is_relative() && folder.join(path).is_file() && (index > 0 || word.contains('/')) {
                self.files.extend(imports::with_modules(path, folder));
            } else if index == 0 {
                self.programs.insert(word.into());
            }
        }
    }

    fn add_sink(&mut self, node: &str, sink: &Value) -> anyhow::Result<()> {
        self.secrets.extend(sink["ca"].as_str().map(PathBuf::from));
        if let Some(url) = sink["postgres"].as_str() {
            self.variables.entry("PGPASSWORD".into()).or_default();
            let query = url::form_urlencoded::parse(url.rsplit_once('?').unwrap_or_default().1.as_bytes());
            let roots = query.filter(|(key, value)| key == "sslrootcert" && value != "system");
            self.secrets.extend(roots.map(|(_, path)| PathBuf::from(&*path)));
        }
        self.add_location(sink["files"].as_str(), Some(Role::Node(node.into())))
    }

    fn add_kafka(&mut self, properties: &Value, name: &str) {
        match properties.as_str() {
            Some("" | "probe") => {}
            Some(path) if name.rsplit('.').next() == Some("location") => drop(self.secrets.insert(path.into())),
            _ => entries(properties).for_each(|(name, value)| self.add_kafka(value, name)),
        }
    }

    fn add_location(&mut self, location: Option<&str>, user: Option<Role>) -> anyhow::Result<()> {
        let Some(location) = location else { return Ok(()) };
        let parsed = Location::parse(location, Path::new(""))?;
        self.folders.extend(parsed.folder().map(|path| Folder { path: path.into(), user }));
        for name in CLOUDS.iter().filter(|(scheme, _)| location.starts_with(scheme)).flat_map(|(_, names)| *names) {
            self.variables.entry((*name).into()).or_default();
        }
        Ok(())
    }
}

impl Folder {
    pub(super) fn is_written(&self) -> bool {
        self.user != Some(Role::Follow)
    }

    pub(super) fn is_used_by(&self, role: &Role) -> bool {
        self.user.as_ref().is_none_or(|user| user == role)
    }
}

/// What `--store` named, in a form that does not depend on the working folder.
pub(super) fn store_flag(project: &Project) -> anyhow::Result<Option<String>> {
    let Some(store) = &project.store else { return Ok(None) };
    let location = Location::parse(store, &std::env::current_dir()?)?;
    location.folder().map_or_else(|| Ok(store.clone()), super::plan::text).map(Some)
}

/// The folder that holds all that `glob` can match, and their rotations.
fn followed(glob: &str, folder: &Path) -> PathBuf {
    let path = Path::new(glob);
    let is_plain = |it: &&Path| !it.to_string_lossy().contains(['*', '?', '[']);
    let is_folder = glob.ends_with('/') || folder.join(path).is_dir();
    if is_folder && is_plain(&path) {
        return path.into();
    }
    path.ancestors().skip(1).find(is_plain).unwrap_or(path).into()
}

/// Its location, in either form.
fn archive(of: &Value) -> Option<&str> {
    of["archive"].as_str().or(of["archive"]["to"].as_str())
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
