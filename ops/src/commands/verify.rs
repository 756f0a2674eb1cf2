//! `stylus verify`.

use std::sync::Arc;

use anyhow::{Context, bail};
use stylus::LogId;
use stylus_broker::disk::Folder;
use stylus_broker::store::salvage::{self, Damage, Findings, Loss, Salvage, UNKNOWN_END};
use stylus_client::protocol::StreamConfig;

use crate::cli;
use crate::exit::{print, usage};
use crate::monitor::table::count;
use crate::project::Project;

const IN_DOUBT: &str =
    "Without its catalog, nothing tells where the log ended: its last writes may be missing, or be there in part.";
const NEW_LOG: &str = "The log has a new id. Run `stylus reset NODE --keep-state` for each node before you add records, \
                       and move any --output files.";
const SAME_LOG: &str = "All other records keep their offsets. A node that needs lost ones will refuse, and name the \
                        command that accepts the loss.";

pub(crate) fn run(project: &Project, options: &cli::Verify) -> anyhow::Result<()> {
    let path = project.data.broker();
    let is_of_log = |name: &str| name == "wal" || name.ends_with(".segment");
    let mut entries = path.read_dir().into_iter().flatten().flatten();
    if !entries.any(|entry| is_of_log(&entry.file_name().to_string_lossy())) {
        return Err(usage(format!("there is no log in {}; name the data folder with --data", path.display())));
    }
    let look = || {
        let disk = Arc::new(Folder::open(&path)?);
        if !options.salvage {
            return salvage::verify(disk);
        }
        let is_journal = |stream: &StreamConfig| stream.owned && stream.name.ends_with(".journal");
        salvage::salvage(disk, Salvage { new_log: LogId(fastrand::u64(..)), is_journal })
    };
    let findings = look().with_context(|| format!("cannot verify the log in {}", path.display()))?;
    print(&(report(&findings, options.salvage).join("\n") + "\n"))?;
    if !findings.damage.is_empty() && !options.salvage {
        bail!("the log is damaged; restore the folder from a copy, or keep the rest with `stylus verify --salvage`");
    }
    Ok(())
}

fn report(findings: &Findings, has_salvaged: bool) -> Vec<String> {
    let Findings { segments, records, bytes, damage, lacks_catalog, holes, strangers, copies } = findings;
    let mut lines = Vec::new();
    for Damage { file, position, fault, loss } in damage {
        lines.push(format!("damaged: {file} at byte {position}: {fault}"));
        lines.extend(loss.iter().map(|loss| format!("  lost: {}", describe(loss))));
    }
    lines.extend(holes.iter().map(|loss| format!("given up earlier: {}", describe(loss))));
    lines.extend(strangers.iter().map(|file| format!("not part of the log: {file}")));
    lines.extend(copies.iter().map(|file| format!("original kept as: {file}")));
    let (records, segments) = (count(*records, "record"), count(*segments, "segment"));
    let verdict = count(damage.len() as u64, "damaged place");
    lines.push(format!("{records} intact ({bytes} bytes in {segments}), {verdict}"));
    lines.extend(lacks_catalog.then(|| IN_DOUBT.into()));
    if has_salvaged && !damage.is_empty() {
        lines.push(if *lacks_catalog { NEW_LOG } else { SAME_LOG }.into());
    }
    lines
}

fn describe(Loss { of, offsets }: &Loss) -> String {
    if offsets.end == UNKNOWN_END {
        return format!("{of}, whatever there was from offset {}", offsets.start);
    }
    let records = count(offsets.end.since(offsets.start), "record");
    format!("{of}, offsets from {} up to {} ({records})", offsets.start, offsets.end)
}
