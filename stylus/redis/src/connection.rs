//! A connection that is made again for as long as the server is away.

use std::time::{Duration, Instant};

use redis::{ErrorKind, RedisError, RedisResult};
use stylus::{Error, Result};

use crate::Redis;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Every call is small, so a server that is silent for this long is not working on it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// What a server says while it cannot serve for now. Before Redis 7 a script's error has these after its own words.
const PASSING: [&str; 9] =
    ["LOADING", "BUSY", "READONLY", "MASTERDOWN", "TRYAGAIN", "OOM", "MISCONF", "NOREPLICAS", "max number of clients"];

pub(crate) struct Connection {
    pub(crate) server: Redis,
    patience: Option<Duration>,
    open: Option<redis::Connection>,
}

impl Connection {
    pub(crate) fn new(server: Redis, patience: Option<Duration>) -> Self {
        Self { server, patience, open: None }
    }

    /// Repeats `request` until the server answers it. It may have been carried out before, so it must be safe to repeat.
    pub(crate) fn ask<T>(&mut self, request: impl Fn(&mut redis::Connection) -> RedisResult<T>) -> Result<T> {
        let (start, mut pause, mut warned) = (Instant::now(), FIRST_PAUSE, None::<Instant>);
        loop {
            let cause = match self.connected().and_then(&request) {
                Ok(answer) => {
                    if warned.is_some() {
                        tracing::info!("{} answers again", self.server);
                    }
                    return Ok(answer);
                }
                Err(cause) => cause,
            };
            // A late answer would be taken for the next, and the name may now lead to another machine.
            self.open = None;
            let (server, text) = (&self.server, self.server.without_secret(&describe(&cause)));
            // The library reports it as a fault of the connection, but waiting will not mend it.
            if text.contains("invalid peer certificate") {
                let advice = "If its authority is your own, name that in SSL_CERT_FILE";
                return Err(Error::Refused(format!("cannot use {server}: {text}. {advice}")));
            } else if !is_passing(&cause) {
                return Err(lasting(&cause, format!("cannot use {server}: {text}")));
            } else if self.patience.is_some_and(|patience| start.elapsed() >= patience) {
                return Err(Error::Failed(format!("cannot use {server}: {text}")));
            } else if warned.is_none_or(|time| time.elapsed() >= WARN_EVERY) {
                tracing::warn!("waiting for {server}: {text}");
                warned = Some(Instant::now());
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn connected(&mut self) -> RedisResult<&mut redis::Connection> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                // It fails if there is one already.
                #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is slow to compile")]
                let _ = rustls::crypto::ring::default_provider().install_default();
                let open = self.server.0.get_connection_with_timeout(CONNECT_TIMEOUT)?;
                open.set_read_timeout(Some(ANSWER_TIMEOUT))?;
                open.set_write_timeout(Some(ANSWER_TIMEOUT))?;
                open
            }
        };
        Ok(self.open.insert(open))
    }

    /// Warns of settings under which the server loses state. One that does not tell is not asked twice.
    pub(crate) fn warn_of_settings(&mut self) {
        let Ok(info) = self.connected().and_then(|open| redis::cmd("INFO").query::<String>(open)) else {
            self.open = None;
            return;
        };
        let has = |start: &str| info.lines().any(|line| line.starts_with(start));
        if has("aof_enabled:0") {
            tracing::warn!("{} has `appendonly no`, so a restart of it loses state", self.server);
        }
        if has("maxmemory_policy:allkeys") && !has("maxmemory:0") {
            tracing::warn!("{} may evict state; set its `maxmemory-policy` to `noeviction`", self.server);
        }
    }
}

/// With the server's own code, which the library renames.
fn describe(cause: &RedisError) -> String {
    cause.code().zip(cause.detail()).map_or_else(|| cause.to_string(), |(code, detail)| format!("{code} {detail}"))
}

fn is_passing(cause: &RedisError) -> bool {
    let text = describe(cause);
    // An answer that is cut short cannot be parsed. A script is unknown if the server restarted just after loading it.
    matches!(cause.kind(), ErrorKind::Io | ErrorKind::Parse)
        || cause.code() == Some("NOSCRIPT")
        || PASSING.iter().any(|words| text.contains(words))
}

fn lasting(cause: &RedisError, text: String) -> Error {
    match cause.code() {
        Some("MOVED" | "ASK" | "CLUSTERDOWN") => Error::Refused(format!("{text}. Redis Cluster is not supported")),
        Some("NOAUTH" | "WRONGPASS" | "NOPERM") => Error::Refused(text),
        _ if cause.kind() == ErrorKind::AuthenticationFailed || text.contains("DB index") => Error::Refused(text),
        _ => Error::Failed(text),
    }
}
