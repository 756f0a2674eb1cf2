//! The client's side of `state.lua`.

use std::sync::LazyLock;

use redis::{FromRedisValue, Script, ScriptInvocation, Value};
use stylus::state::server::{Change, Head, Holder, Link};
use stylus::versioned::Format;
use stylus::{Error, Result};

use crate::connection::Connection;

const LAYOUT: Format = Format { name: "layout of remote state", version: 1 };

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("state.lua")));

/// The keys of one shard.
pub(crate) struct Shard {
    connection: Connection,
    head: String,
    holder: Option<Holder>,
    /// The writes that the server has acknowledged to this holder.
    writes: u64,
    /// Why a write failed. Nothing follows it.
    failure: Option<String>,
}

impl Shard {
    pub(crate) fn new(connection: Connection, name: &str) -> Self {
        Self { connection, head: format!("stylus:{{{name}}}:head"), holder: None, writes: 0, failure: None }
    }

    /// Runs an operation of the script, with the arguments that `add` gives it.
    fn call<T: FromRedisValue>(&mut self, operation: &str, add: impl FnOnce(&mut ScriptInvocation<'_>)) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(Error::Failed(failure.clone()));
        }
        let owner = self.holder.map(|Holder { log, epoch, since }| format!("{log}-{epoch}-{}", since.0));
        let mut call = SCRIPT.key(&self.head);
        add(call.arg(operation).arg(owner.unwrap_or_default()).arg(self.writes));
        let (outcome, answer): (String, Value) = self.connection.ask(|connection| call.invoke(connection))?;
        let server = &self.connection.server;
        let unreadable = |cause| Error::Failed(format!("cannot read the answer of {server}: {cause}"));
        if outcome == "done" {
            return T::from_redis_value(answer).map_err(unreadable);
        }
        let detail = String::from_redis_value(answer).map_err(unreadable)?;
        let epoch = detail.split('-').nth(1).and_then(|epoch| epoch.parse::<u64>().ok());
        let lost = match (outcome.as_str(), epoch) {
            ("taken", Some(epoch)) if self.holder.is_some_and(|holder| epoch > holder.epoch.0) => {
                return Err(Error::Failed(format!("the state at {server} was claimed by epoch {epoch}")));
            }
            ("taken", _) => "this shard's latest writes, or another deployment has taken its keys",
            _ => &detail,
        };
        Err(Error::Failed(format!("{server} has lost {lost}; the next start catches up from the journal")))
    }

    /// The same, for an operation that writes.
    fn change<T: FromRedisValue>(&mut self, operation: &str, add: impl FnOnce(&mut ScriptInvocation<'_>)) -> Result<T> {
        let answer = self.call(operation, add);
        // The write may have been made, and the next would then be taken for a repeat of it.
        self.failure = answer.as_ref().err().map(ToString::to_string);
        self.writes += 1;
        answer
    }
}

impl Link for Shard {
    fn look(&mut self) -> Result<Head> {
        let (version, tag, checkpoint, is_whole): (Option<u8>, _, _, u8) = self.call("look", |_| ())?;
        LAYOUT.content(&[version.unwrap_or(LAYOUT.version)])?;
        Ok(Head { tag, checkpoint, is_whole: is_whole == 1 })
    }

    fn take(&mut self, seen: &Head, holder: Holder, keeps: bool) -> Result<bool> {
        (self.holder, self.writes) = (Some(holder), 0);
        let is_taken: u8 = self.call("take", |call| {
            call.arg(seen.tag.as_slice()).arg(u8::from(keeps)).arg(LAYOUT.version);
        })?;
        if is_taken == 0 {
            return Ok(false);
        }
        while self.change::<u64>("undo", |_| ())? > 0 {}
        self.connection.warn_of_settings();
        Ok(true)
    }

    fn read(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call("read", |call| {
            for key in keys {
                call.arg(*key);
            }
        })
    }

    fn write(&mut self, changes: &[Change<'_>], checkpoint: Option<&[u8]>) -> Result<Vec<usize>> {
        let kind = |change: &Change<'_>| match change {
            Change::Put(..) => 'p',
            Change::Delete(_) => 'd',
            Change::Append(..) => 'a',
        };
        self.change("write", |call| {
            call.arg(checkpoint.unwrap_or_default()).arg(changes.iter().map(kind).collect::<String>());
            for (key, bytes) in changes.iter().map(|change| change.parts()) {
                call.arg(key).arg(bytes);
            }
        })
    }

    fn list(&mut self, scope: u8, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        self.call("list", |call| {
            call.arg(scope).arg(cursor);
        })
    }

    fn check(&mut self) -> Result<()> {
        self.call::<Value>("check", |_| ()).map(drop)
    }
}
