//! A Compose file, with a service for each process. They share a volume, as processes on one machine share a folder.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::container::{self, HOME, TLS, TLS_FILES, inside, literal};
use super::output::File;
use super::plan::{BROKER_PORT, GRACE_SECONDS, HTTP_PORT, Plan, Role, Service, TOKEN, host_and_port, text};
use super::{Options, yaml};
use crate::connect::DEFAULT_ADDRESS;

pub(super) fn files(plan: &Plan<'_>, options: &Options) -> anyhow::Result<Vec<File>> {
    container::warn_of_programs(plan);
    let mut services = Map::new();
    for of in &plan.services {
        for shard in 0..of.shards {
            services.insert(of.role.name(shard), service(plan, options, of, shard)?);
        }
    }
    let file = json!({ "name": container::label(&plan.name), "services": services, "volumes": { "data": {} } });
    Ok(vec![File { name: "compose.yaml".into(), text: yaml::document(&file) }])
}

fn service(plan: &Plan<'_>, options: &Options, of: &Service, shard: u32) -> anyhow::Result<Value> {
    // A name with no value is passed on if it is set, and otherwise stays unset.
    let mut environment: Vec<_> = plan.needs.variables.keys().filter(|name| *name != TOKEN).cloned().collect();
    environment.push(TOKEN.into());
    let mut probe = vec!["CMD", "curl", "--fail", "--silent", "--noproxy", "*"];
    if options.tls {
        environment.extend(TLS_FILES.map(|(name, file)| format!("{name}={TLS}/{file}")));
        // The certificate need not name loopback, and the probe sends no token.
        probe.push("--insecure");
    }
    let url = format!("{}://127.0.0.1:{HTTP_PORT}/readyz", if options.tls { "https" } else { "http" });
    probe.push(&url);
    let mut service = json!({
        "image": literal(options.image()),
        "command": container::arguments(plan, &of.role, &shard.to_string(), "broker")?,
        "environment": environment,
        "volumes": volumes(plan, options, &of.role)?,
        "healthcheck": { "test": probe, "interval": "10s", "timeout": "5s", "start_period": "1m" },
        "mem_limit": format!("{}m", of.memory_mib),
        "stop_grace_period": format!("{GRACE_SECONDS}s"),
        "restart": "unless-stopped",
        "init": true,
        "read_only": true,
        "tmpfs": ["/tmp"],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
    });
    let http = format!("{}:{HTTP_PORT}", options.http());
    match of.role {
        Role::Broker => {
            let listen = options.listen.as_deref().or(plan.project.broker.as_deref()).unwrap_or(DEFAULT_ADDRESS);
            let listen = host_and_port(listen).replace("localhost", "127.0.0.1");
            service["ports"] = json!([format!("{listen}:{BROKER_PORT}"), http]);
        }
        Role::Monitor => service["ports"] = json!([http]),
        // Services stop in the reverse of this order, so a shard still has its broker for a last commit.
        _ if plan.has_broker() => service["depends_on"] = json!(["broker"]),
        _ => {}
    }
    Ok(service)
}

fn volumes(plan: &Plan<'_>, options: &Options, role: &Role) -> anyhow::Result<Vec<Value>> {
    let mut mounts = BTreeMap::from([(HOME.to_owned(), json!({ "type": "volume", "source": "data", "target": HOME }))]);
    let mut bind = |path: &Path, target: String, is_written: bool| {
        let mount = json!({
            "type": "bind",
            "source": literal(&text(plan.folder.join(path).components().as_path())?),
            "target": literal(&target),
            "read_only": !is_written,
            // Docker would make it a folder, and root's.
            "bind": { "create_host_path": false },
        });
        mounts.insert(target, mount);
        anyhow::Ok(())
    };
    for file in plan.needs.files.iter().chain(&plan.needs.secrets) {
        bind(file, inside(file)?, false)?;
    }
    let folders = plan.needs.folders.iter().filter(|folder| folder.is_used_by(role));
    for folder in folders {
        let target = inside(&folder.path)?;
        if !folder.is_written() || !Path::new(&target).starts_with(HOME) {
            bind(&folder.path, target, folder.is_written())?;
        }
    }
    if options.tls {
        bind(Path::new("tls"), TLS.into(), false)?;
    }
    Ok(mounts.into_values().collect())
}
