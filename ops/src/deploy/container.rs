//! What Kubernetes and Compose share: the layout of the image that `ops/dist/Dockerfile` builds, and the commands in it.

use std::path::{Component, Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::needs::store_flag;
use super::plan::{BROKER_PORT, HTTP_PORT, Plan, Role, text};
use crate::exit::usage;

pub(super) const USER: u32 = 65532;
/// It holds the next two, and belongs to the user.
pub(super) const HOME: &str = "/srv/stylus";
pub(super) const DATA: &str = "/srv/stylus/data";
/// Stands for the pipeline file's folder.
const PIPELINE: &str = "/srv/stylus/pipeline";
pub(super) const TLS: &str = "/etc/stylus/tls";
pub(super) const TLS_FILES: [(&str, &str); 3] =
    [("STYLUS_TLS_CERT", "tls.crt"), ("STYLUS_TLS_KEY", "tls.key"), ("STYLUS_TLS_CA", "ca.crt")];
const IN_IMAGE: [&str; 3] = ["python3", "sh", "curl"];

/// The arguments of a service. `host` is that of the pipeline's own broker.
pub(super) fn arguments(plan: &Plan<'_>, role: &Role, shard: &str, host: &str) -> anyhow::Result<Vec<String>> {
    let broker = match role {
        Role::Broker => ("--listen", Some(format!("0.0.0.0:{BROKER_PORT}"))),
        _ if plan.has_broker() => ("--broker", Some(format!("{host}:{BROKER_PORT}"))),
        _ => ("--broker", plan.broker_flag().map(String::from)),
    };
    let flags = [
        ("--file", Some(inside(&plan.file_name)?)),
        ("--data", Some(DATA.into())),
        ("--store", store_flag(plan.project)?),
        broker,
        ("--http", Some(format!("0.0.0.0:{HTTP_PORT}"))),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
    // Both read `$$` as `$`. Only the shard may be a variable.
    Ok(role.command(shard).into_iter().chain(flags.map(|word: String| literal(&word))).collect())
}

pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Where a container looks for what the pipeline file calls `path`.
pub(super) fn inside(path: &Path) -> anyhow::Result<String> {
    let mut found = PathBuf::new();
    for part in Path::new(PIPELINE).join(path).components() {
        match part {
            Component::ParentDir => drop(found.pop()),
            part => found.push(part),
        }
    }
    if Path::new(HOME).starts_with(&found) || found == Path::new(DATA) {
        return Err(usage(format!("{} cannot be mounted in a container; name a folder within it", path.display())));
    }
    text(&found)
}

/// A name that DNS allows, short enough for a StatefulSet. If `name` is not one, a hash keeps it apart from others.
pub(super) fn label(name: &str) -> String {
    const MOST_BYTES: usize = 52;
    let plain = name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let mut plain = plain.trim_matches('-').to_owned();
    if !plain.starts_with(|first: char| first.is_ascii_lowercase()) {
        plain.insert(0, 's');
    }
    if plain == name && plain.len() <= MOST_BYTES {
        return plain;
    }
    plain.truncate(MOST_BYTES - 7);
    format!("{}-{}", plain.trim_end_matches('-'), hash(name.as_bytes()))
}

pub(super) fn hash(bytes: &[u8]) -> String {
    format!("{:06x}", xxh3_64(bytes) >> 40)
}

pub(super) fn warn_of_programs(plan: &Plan<'_>) {
    for program in plan.needs.programs.iter().filter(|program| !IN_IMAGE.contains(&program.as_str())) {
        tracing::warn!("the pipeline runs {program:?}: add it to the image, and name that with --image");
    }
}
