//! A node's state in Redis or Valkey. `state.lua` holds the layout of the keys, and all that runs on the server.

mod connection;
mod link;

use std::fmt;
use std::time::Duration;

use redis::{Client, ConnectionAddr};
use stylus::state::server::{Link, Server};

/// One database of a server, and how to log in to it.
#[derive(Clone)]
pub struct Redis(Client);

impl Redis {
    /// Reads a `redis://` or `rediss://` URL. It sends nothing. An error never repeats the text, which may hold a
    /// password.
    pub fn parse(url: &str) -> Result<Self, String> {
        const FORM: &str = "write it as redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or with rediss:// for TLS";
        let Some(rest) = url.strip_prefix("redis://").or_else(|| url.strip_prefix("rediss://")) else {
            return Err(format!("expected the URL of a Redis or Valkey server; {FORM}"));
        };
        // A part of such a password would be taken for the host, and shown.
        if rest.contains(['?', '#']) || rest.split_once('/').is_some_and(|(_, path)| path.contains('@')) {
            return Err(format!(
                "the URL takes no options, and a password must percent-encode `/`, `?` and `#`; {FORM}"
            ));
        }
        Client::open(url).map(Self).map_err(|_| format!("the URL has no valid host, port or database; {FORM}"))
    }

    /// What a server says may quote the request.
    fn without_secret(&self, text: &str) -> String {
        match self.0.get_connection_info().redis_settings().password() {
            Some(password) if !password.is_empty() => text.replace(password, "[secret]"),
            _ => text.into(),
        }
    }
}

impl Server for Redis {
    fn link(&self, name: &str, patience: Option<Duration>) -> Box<dyn Link> {
        Box::new(link::Shard::new(connection::Connection::new(self.clone(), patience), name))
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.0.get_connection_info();
        let scheme = if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) { "rediss" } else { "redis" };
        write!(f, "{scheme}://{}/{}", info.addr(), info.redis_settings().db())
    }
}

/// Not derived, as a client holds its password.
impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        let redis = Redis::parse("rediss://ann:hunter%2F2@cache:7000/3").unwrap();
        assert_eq!(format!("{redis} {redis:?}"), "rediss://cache:7000/3 rediss://cache:7000/3");
        assert_eq!(redis.without_secret("unknown command AUTH hunter/2"), "unknown command AUTH [secret]");
        let wrong = ["http://:hunter@a", "redis://:hunter@", "redis://hunter:1/2@a", "redis://hunter:1#2@a", "hunter"];
        for url in wrong {
            assert!(!Redis::parse(url).unwrap_err().contains("hunter"), "{url}");
        }
    }
}
