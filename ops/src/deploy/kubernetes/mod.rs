//! Kubernetes objects: a StatefulSet and a headless Service for each service. A pod's ordinal is its shard.

mod volumes;

use serde_json::{Value, json};
use volumes::Volumes;

use super::container::{self, DATA, TLS, TLS_FILES, USER, label};
use super::output::File;
use super::plan::{BROKER_PORT, GRACE_SECONDS, HTTP_PORT, Plan, Role, Service, TOKEN};
use super::{Options, yaml};

const DEFAULT_DISK_GIB: u32 = 10;
/// Kubernetes sets it on the pods of a StatefulSet, from 1.28 on.
const ORDINAL: &str = "metadata.labels['apps.kubernetes.io/pod-index']";

pub(super) fn files(plan: &Plan<'_>, options: &Options) -> anyhow::Result<Vec<File>> {
    container::warn_of_programs(plan);
    if plan.project.store.is_none() && plan.project.pipeline()?.file.store.is_none() {
        tracing::warn!(
            "no store is named, so a shard uploads to its own volume; to rescale or to outlive one, name a bucket"
        );
    }
    let volumes = Volumes::new(plan, options)?;
    let mut objects = volumes.objects.clone();
    for service in &plan.services {
        objects.extend([headless(plan, &service.role), stateful_set(plan, options, service, &volumes)?]);
    }
    let text = objects.iter().map(yaml::document).collect::<Vec<_>>().join("---\n");
    Ok(vec![File { name: format!("{}.yaml", plan.name), text: advice(plan, options, &volumes) + &text }])
}

/// The Secrets that the objects refer to.
fn advice(plan: &Plan<'_>, options: &Options, volumes: &Volumes) -> String {
    let required = plan.needs.variables.iter().filter(|(name, is_required)| **is_required && *name != TOKEN);
    let required: Vec<_> = [TOKEN].into_iter().chain(required.map(|(name, _)| name.as_str())).collect();
    let secrets = [
        ("env", required),
        ("files", volumes.secret_keys.iter().map(String::as_str).collect()),
        ("tls", TLS_FILES.iter().filter(|_| options.tls).map(|(_, file)| *file).collect()),
    ];
    let line = |(part, keys): &(&str, Vec<&str>)| {
        format!("# It needs the Secret {}, with {}.\n", name(plan, part), keys.join(", "))
    };
    secrets.iter().filter(|(_, keys)| !keys.is_empty()).map(line).collect()
}

fn name(plan: &Plan<'_>, part: &str) -> String {
    label(&format!("{}-{part}", plan.name))
}

fn part(role: &Role) -> String {
    if let Role::Node(node) = role { format!("node-{node}") } else { role.name(0) }
}

fn labels(plan: &Plan<'_>, part: &str) -> Value {
    json!({
        "app.kubernetes.io/name": "stylus",
        "app.kubernetes.io/instance": label(&plan.name),
        "app.kubernetes.io/component": label(part),
    })
}

fn metadata(plan: &Plan<'_>, part: &str) -> Value {
    json!({ "name": name(plan, part), "labels": labels(plan, part) })
}

fn claim(options: &Options, mode: &str) -> Value {
    let size = format!("{}Gi", options.disk.unwrap_or(DEFAULT_DISK_GIB));
    json!({ "accessModes": [mode], "resources": { "requests": { "storage": size } } })
}

fn ports(role: &Role, key: &str) -> Vec<Value> {
    let ports = [("http", HTTP_PORT)].into_iter().chain((*role == Role::Broker).then_some(("broker", BROKER_PORT)));
    ports.map(|(name, port)| json!({ "name": name, key: port })).collect()
}

fn headless(plan: &Plan<'_>, role: &Role) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(plan, &part(role)),
        "spec": {
            "clusterIP": "None",
            // Clients wait for a broker themselves, and a shard that is stopping still needs one that is stopping too.
            "publishNotReadyAddresses": true,
            "selector": labels(plan, &part(role)),
            "ports": ports(role, "port"),
        },
    })
}

fn stateful_set(plan: &Plan<'_>, options: &Options, service: &Service, volumes: &Volumes) -> anyhow::Result<Value> {
    let (role, part, memory) = (&service.role, part(&service.role), format!("{}Mi", service.memory_mib));
    let (volumes, mut mounts) = volumes.of(role);
    mounts.insert(0, json!({ "name": "data", "mountPath": DATA }));
    let probe = |path: &str, seconds: u32, failures: u32| {
        let get = json!({ "path": path, "port": "http", "scheme": if options.tls { "HTTPS" } else { "HTTP" } });
        json!({ "httpGet": get, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures })
    };
    let container = json!({
        "name": "stylus",
        "image": options.image(),
        "command": ["stylus"],
        "args": container::arguments(plan, role, "$(STYLUS_SHARD)", &name(plan, "broker"))?,
        "env": environment(plan, options, role),
        "ports": ports(role, "containerPort"),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 5, 3),
        "resources": { "requests": { "cpu": "100m", "memory": memory }, "limits": { "memory": memory } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": mounts,
    });
    let pod = json!({
        "containers": [container],
        "volumes": volumes,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": { "type": "RuntimeDefault" },
        },
    });
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": metadata(plan, &part),
        "spec": {
            "replicas": service.shards,
            "serviceName": name(plan, &part),
            "podManagementPolicy": "Parallel",
            "selector": { "matchLabels": labels(plan, &part) },
            "template": { "metadata": { "labels": labels(plan, &part) }, "spec": pod },
            "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": claim(options, "ReadWriteOnce") }],
        },
    }))
}

fn environment(plan: &Plan<'_>, options: &Options, role: &Role) -> Vec<Value> {
    let mut variables = plan.needs.variables.clone();
    variables.insert(TOKEN.into(), true);
    let from_secret = |(key, is_required): (String, bool)| {
        let reference = json!({ "name": name(plan, "env"), "key": key, "optional": !is_required });
        json!({ "name": key, "valueFrom": { "secretKeyRef": reference } })
    };
    let mut environment: Vec<_> = variables.into_iter().map(from_secret).collect();
    if matches!(role, Role::Node(_)) {
        environment.push(json!({ "name": "STYLUS_SHARD", "valueFrom": { "fieldRef": { "fieldPath": ORDINAL } } }));
    }
    if options.tls {
        environment.extend(TLS_FILES.map(|(name, file)| json!({ "name": name, "value": format!("{TLS}/{file}") })));
    }
    environment
}
