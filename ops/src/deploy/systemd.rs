//! A unit for each process, and a target for them all. They use the pipeline's folder where it is.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::absolute;

use super::Options;
use super::needs::store_flag;
use super::output::File;
use super::plan::{GRACE_SECONDS, Plan, Role, TOKEN, host_and_port, is_loopback, text};
use crate::connect::DEFAULT_ADDRESS;
use crate::exit::{REFUSED, usage};

const HARDENING: &str = "\
NoNewPrivileges=yes
PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictNamespaces=yes
RestrictSUIDSGID=yes
";
/// What `ProtectSystem=full` makes read-only.
const SYSTEM: [&str; 4] = ["/usr", "/boot", "/efi", "/etc"];

pub(super) fn files(plan: &Plan<'_>, options: &Options) -> anyhow::Result<Vec<File>> {
    let (name, shared, program) = (&plan.name, shared_settings(plan, options)?, program()?);
    let (target, broker) = (format!("stylus-{name}.target"), format!("stylus-{name}-broker.service"));
    let mut files = Vec::new();
    for (service, shard) in plan.services.iter().flat_map(|it| (0..it.shards).map(move |shard| (it, shard))) {
        let (process, mut words) = (service.role.name(shard), service.role.command(&shard.to_string()));
        words.extend(flags(plan, options, &service.role)?);
        words.extend(["--http".into(), http(options.http(), files.len())?.to_string()]);
        let words: Vec<_> = words.iter().map(|word| quoted(word).replace('$', "$$")).collect();
        // Units stop in the reverse of this order, so a shard still has its broker for a last commit.
        let needs =
            if plan.has_broker() && service.role != Role::Broker { format!(" {broker}") } else { String::new() };
        let text = format!(
            "[Unit]\nDescription=Stylus {name}: {process}\nPartOf={target}\n\
             Wants=network-online.target{needs}\nAfter=network-online.target{needs}\nStartLimitIntervalSec=0\n\n\
             [Service]\nType=exec\nExecStart={program} {}\nMemoryMax={}M\n{shared}",
            words.join(" "),
            service.memory_mib,
        );
        files.push(File { name: format!("stylus-{name}-{process}.service"), text });
    }
    let wants: String = files.iter().map(|file| format!("Wants={}\n", file.name)).collect();
    let text = format!("[Unit]\nDescription=Stylus {name}\n{wants}\n[Install]\nWantedBy=multi-user.target\n");
    files.push(File { name: target, text });
    Ok(files)
}

fn flags(plan: &Plan<'_>, options: &Options, role: &Role) -> anyhow::Result<Vec<String>> {
    let named = plan.broker_flag().or(plan.project.broker.is_none().then_some(DEFAULT_ADDRESS));
    let broker = options.listen.as_deref().filter(|_| plan.has_broker()).or(named);
    let flags = [
        ("--file", Some(text(&plan.folder.join(&plan.file_name))?)),
        ("--data", Some(text(&absolute(plan.project.data.root())?)?)),
        ("--store", store_flag(plan.project)?),
        match role {
            Role::Broker => ("--listen", broker.map(host_and_port).map(String::from)),
            _ => ("--broker", broker.map(String::from)),
        },
    ];
    Ok(flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect())
}

fn shared_settings(plan: &Plan<'_>, options: &Options) -> anyhow::Result<String> {
    let user = match &options.user {
        Some(user) if is_user(user) => user.clone(),
        Some(user) => return Err(usage(format!("{user:?} is not the name or the number of a user"))),
        None => plan.project.file.metadata()?.uid().to_string(),
    };
    let mut text = format!("User={user}\n");
    let mut needed = plan.needs.variables.clone();
    if !options.http().ip().is_loopback() || !options.listen.as_deref().is_none_or(is_loopback) {
        needed.insert(TOKEN.into(), true);
    }
    let variables = |is_required| {
        let names = needed.iter().filter(|it| *it.1 == is_required).map(|it| it.0.as_str());
        names.collect::<Vec<_>>().join(", ")
    };
    let (required, optional) = (variables(true), variables(false));
    for (verb, names) in [("must", &required), ("may", &optional)].into_iter().filter(|it| !it.1.is_empty()) {
        text += &format!("# This file {verb} set {names}.\n");
    }
    text += &format!(
        "EnvironmentFile={}/etc/stylus/{}.env\n\
         Restart=on-failure\nRestartSec=1\nRestartPreventExitStatus={REFUSED}\n\
         # A node's Python or command must outlive the last step.\n\
         KillMode=mixed\nTimeoutStopSec={GRACE_SECONDS}\nLimitNOFILE=65536\n{HARDENING}",
        if required.is_empty() { "-" } else { "" },
        plan.name,
    );
    let written = plan.needs.folders.iter().filter(|it| it.is_written()).map(|it| plan.folder.join(&it.path));
    let mut written = written.chain([absolute(plan.project.data.root())?]);
    if !written.any(|folder| SYSTEM.iter().any(|system| folder.starts_with(system))) {
        text += "ProtectSystem=full\n";
    }
    Ok(text)
}

fn http(first: SocketAddr, index: usize) -> anyhow::Result<SocketAddr> {
    let port = if first.port() == 0 { Ok(0) } else { u16::try_from(usize::from(first.port()) + index) };
    Ok(SocketAddr::new(first.ip(), port.map_err(|_| usage("--http leaves too few ports for the services"))?))
}

/// Variables are not replaced in it, so a `$` stays single.
fn program() -> anyhow::Result<String> {
    let program = text(&std::env::current_exe()?)?;
    if program.contains(|it: char| it.is_control() || "\"'\\".contains(it)) {
        return Err(usage(format!("systemd refuses a program with a quote or a backslash in its path: {program:?}")));
    }
    Ok(quoted(&program))
}

fn is_user(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// One word of a command line.
fn quoted(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.,:/".contains(&byte)) {
        return word.into();
    }
    let escaped = word.chars().map(|it| match it {
        '"' | '\\' => format!("\\{it}"),
        '%' => "%%".into(),
        _ if it.is_ascii_control() => format!("\\x{:02x}", u32::from(it)),
        _ => it.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
