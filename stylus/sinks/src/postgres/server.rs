//! Which server to connect to, and how. It is shown by host, port and database alone.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stylus::{Error, Result};
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls;

const FORM: &str = "give a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE, with any `@` or `?` in a value \
                    written as %40 or %3F. After `?` it may have sslmode, sslrootcert, host, port, user, password, \
                    dbname, options, application_name, connect_timeout and channel_binding";

/// A PostgreSQL server and a database on it.
#[derive(Clone)]
pub struct Server {
    config: Config,
    /// The certificates to trust, in place of the machine's.
    ca: Option<PathBuf>,
}

/// A connection, which ends when this is dropped.
pub(super) struct Connection {
    client: Client,
    _driver: JoinSet<()>,
    server: String,
    timeout: Duration,
}

/// Why a statement failed.
pub(super) enum Fault {
    /// The server refused it, with this SQLSTATE.
    Answered { code: String, message: String },
    /// The connection is of no more use.
    Broken(String),
}

impl Server {
    /// Reads a URL. Paths are relative to `base`. An error never repeats the text.
    pub fn parse(url: &str, ca: Option<&str>, base: &Path) -> Result<Self, String> {
        // With a second `@`, a part of the password would be taken for the host, and shown.
        if !(url.starts_with("postgres://") || url.starts_with("postgresql://")) || url.matches('@').count() > 1 {
            return Err(FORM.into());
        }
        let host_at = url.find('@').unwrap_or(0);
        // So would whatever follows an `@` in an option, as in `?user=me@corp&password=…`.
        if url[..host_at].split_once('?').is_some_and(|(_, options)| options.contains('=')) {
            return Err(FORM.into());
        }
        let (address, query) = url.split_at(url[host_at..].find('?').map_or(url.len(), |at| host_at + at));
        let (mut mode, mut ca, mut kept) = (None, ca.map(|path| base.join(path)), Vec::new());
        // The client library knows neither these modes nor the file.
        for pair in query.trim_start_matches('?').split('&') {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = Some(value.into_owned()),
                Some((key, value)) if key == "sslrootcert" && value == "system" => {}
                Some((key, value)) if key == "sslrootcert" => ca = ca.or_else(|| Some(base.join(&*value))),
                Some(_) => kept.push(pair),
                None => {}
            }
        }
        let mut config: Config = format!("{address}?{}", kept.join("&")).parse().map_err(|_| FORM)?;
        if config.get_hosts().is_empty() {
            return Err(FORM.into());
        }
        let is_near = config.get_hosts().iter().all(is_this_machine) && config.get_hostaddrs().is_empty();
        config.ssl_mode(match mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None if is_near && ca.is_none() => SslMode::Prefer,
            Some("allow" | "prefer") => SslMode::Prefer,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("`sslmode` is one of disable, prefer, require and verify-full".into()),
        });
        if config.get_application_name().is_none() {
            config.application_name("stylus");
        }
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { config, ca })
    }

    pub(super) async fn connect(&self, timeout: Duration) -> Result<Connection> {
        let mut config = self.config.clone();
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let connected = within(timeout, config.connect(self.tls()?)).await;
        let (client, connection) = connected.map_err(|fault| self.unreachable(&fault))?;
        let mut driver = JoinSet::new();
        // Its error reaches the statement that meets it.
        driver.spawn(async move { drop(connection.await) });
        Ok(Connection { client, _driver: driver, server: self.to_string(), timeout })
    }

    fn tls(&self) -> Result<MakeRustlsConnect> {
        match (&self.ca, self.config.get_ssl_mode()) {
            (Some(ca), _) => Ok(MakeRustlsConnect::new(tls::trusting(ca)?)),
            (None, SslMode::Require) => {
                tls::provider();
                let none = |_| Error::Refused(format!("this machine has no certificates to check {self} by; set `ca`"));
                Ok(MakeRustlsConnect::with_native_certs().map_err(none)?.0)
            }
            // Whoever could forge a certificate could as well say that the server has no TLS.
            (None, _) => Ok(MakeRustlsConnect::new(tls::unverified()?)),
        }
    }

    fn unreachable(&self, fault: &Fault) -> Error {
        let message = format!("cannot connect to {self}: {fault}");
        let advice = match fault {
            // No such user, password or database.
            Fault::Answered { code, .. } if code.starts_with("28") || code == "3D000" => "Look at the sink's URL",
            Fault::Broken(why) if why.contains("password missing") => "Put one in the URL, or in PGPASSWORD",
            Fault::Broken(why) if tls::is_untrusted(why) => "If its authority is your own, name that in `ca`",
            Fault::Broken(why) if why.contains("does not support TLS") => "Add ?sslmode=disable to accept that",
            _ => return Error::Failed(message),
        };
        Error::Refused(format!("{message}. {advice}"))
    }
}

fn is_this_machine(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Fault> {
    let silent = |_| Fault::Broken(format!("no answer in {}", humantime::format_duration(limit)));
    tokio::time::timeout(limit, call).await.map_err(silent)?.map_err(|cause| match cause.as_db_error() {
        Some(it) => Fault::Answered { code: it.code().code().into(), message: it.message().into() },
        None => Fault::Broken(tls::describe(&cause)),
    })
}

impl Connection {
    /// Runs statements that have no parameters.
    pub(super) async fn run(&self, statements: &str) -> Result<(), Fault> {
        within(self.timeout, self.client.batch_execute(statements)).await
    }

    /// Nothing is prepared by name, so that a pooler may hand each transaction to another session.
    pub(super) async fn query(
        &self,
        statement: &str,
        parameters: &[super::Parameter<'_>],
    ) -> Result<Vec<tokio_postgres::Row>, Fault> {
        within(self.timeout, self.client.query_typed(statement, parameters)).await
    }

    /// A copy that freezes in a transaction loses its locks, so that its successor can go on.
    pub(super) async fn begin(&self) -> Result<(), Fault> {
        let millis = self.timeout.as_millis().clamp(1, i32::MAX as u128);
        self.run(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {millis}; \
             SET LOCAL idle_in_transaction_session_timeout = {millis}; SET LOCAL client_min_messages = error; \
             SET CONSTRAINTS ALL IMMEDIATE"
        ))
        .await
    }

    /// `fault`, as an outage.
    pub(super) fn failed(&self, action: &str, fault: &Fault) -> Error {
        Error::Failed(format!("cannot {action} in {}: {fault}", self.server))
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(cause: tokio_postgres::Error) -> Self {
        Self::Broken(tls::describe(&cause))
    }
}

impl Fault {
    /// Whether its SQLSTATE begins with one of `classes`.
    pub(super) fn is_in(&self, classes: &[&str]) -> bool {
        matches!(self, Self::Answered { code, .. } if classes.iter().any(|class| code.starts_with(class)))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { code, message } => write!(f, "{message} (SQLSTATE {code})"),
            Self::Broken(why) => f.write_str(why),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.config.get_hosts().first().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        let (port, database) = (self.config.get_ports().first().unwrap_or(&5432), self.config.get_dbname());
        write!(f, "postgres://{}:{port}/{}", host.unwrap_or_default(), database.unwrap_or_default())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_server_is_on_this_machine_or_the_url_says_otherwise() {
        let mode = |rest: &str| {
            let server = Server::parse(&format!("postgres://me:p?s/s@{rest}"), None, Path::new(".")).unwrap();
            assert_eq!(server.config.get_password(), Some(&b"p?s/s"[..]));
            server.config.get_ssl_mode()
        };
        assert_eq!(["localhost/a", "[::1]/a", "db.example/a?sslmode=prefer"].map(mode), [SslMode::Prefer; 3]);
        assert_eq!(["db.example/a", "localhost?sslmode=verify-full&port=1"].map(mode), [SslMode::Require; 2]);
        assert_eq!(mode("db.example/a?sslmode=disable"), SslMode::Disable);
    }
}
