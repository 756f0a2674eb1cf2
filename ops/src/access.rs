//! The credentials of this process: what its ports ask of clients, and what it shows to brokers.

use std::ffi::OsString;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::Args;
use stylus::secrets;
use stylus_broker::gate::{Gate, Identity, Tokens};
use stylus_client::access::{Right, Token};
use stylus_client::tls::{self, Tls};
use tokio::net::{TcpListener, lookup_host};

use crate::data::Data;
use crate::exit::usage;

/// No flag takes a token, as every user of a machine can see a process's arguments.
const TOKEN_VARIABLE: &str = "STYLUS_TOKEN";
const FILE_BYTES: u64 = 64 << 10;
/// Beyond loopback, a shorter token draws a warning.
const STRONG_TOKEN_BYTES: usize = 16;

// An empty path counts as none, which is how a service's environment leaves one out. No message or help shows a
// path, as the secret itself may have been put in its place.
#[derive(Args, Clone, Default)]
#[group(id = "security")]
#[command(next_help_heading = "Security")]
pub(crate) struct Flags {
    /// A file with the token that clients show and servers accept as an admin's [default: the variable STYLUS_TOKEN]
    #[arg(long, global = true, env = "STYLUS_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    token_file: Option<OsString>,
    /// A file of more tokens for servers to accept: on each line `read`, `write` or `admin`, and a token
    #[arg(long, global = true, env = "STYLUS_TOKENS", value_name = "FILE", hide_env_values = true)]
    tokens: Option<OsString>,
    /// Listen beyond loopback without any token, so that whoever can connect can do anything
    #[arg(long, global = true, env = "STYLUS_INSECURE", value_parser = clap::builder::FalseyValueParser::new())]
    insecure: bool,
    /// Serve TLS on every port, with this chain of certificates in PEM
    #[arg(long, global = true, env = "STYLUS_TLS_CERT", value_name = "FILE", hide_env_values = true)]
    tls_cert: Option<OsString>,
    /// The key of that certificate, in PEM
    #[arg(long, global = true, env = "STYLUS_TLS_KEY", value_name = "FILE", hide_env_values = true)]
    tls_key: Option<OsString>,
    /// Reach brokers over TLS, trusting the certificates in this file [default, for tls://: the system's]
    #[arg(long, global = true, env = "STYLUS_TLS_CA", value_name = "FILE", hide_env_values = true)]
    tls_ca: Option<OsString>,
}

#[derive(Clone, Default)]
pub(crate) struct Access {
    flags: Flags,
    /// Shown to brokers, and accepted as an admin's.
    pub(crate) token: Option<Token>,
}

/// A port that is open, and what stands before it.
pub(crate) struct Port {
    pub(crate) listener: TcpListener,
    pub(crate) gate: Gate,
}

impl Access {
    pub(crate) fn new(flags: Flags) -> anyhow::Result<Self> {
        let token = match (path(&flags.token_file), std::env::var_os(TOKEN_VARIABLE).filter(|it| !it.is_empty())) {
            (Some(file), _) => Some(read(file).and_then(|text| text.parse()).map_err(refusal("--token-file"))?),
            (None, Some(text)) => Some(text.to_string_lossy().parse().map_err(refusal(TOKEN_VARIABLE))?),
            (None, None) => None,
        };
        token.iter().for_each(|token: &Token| secrets::hide_token(token.reveal()));
        Ok(Self { flags, token })
    }

    /// A `run` that has been given only others' tokens draws one for its own processes.
    pub(crate) fn ensure_own_token(&mut self) -> anyhow::Result<()> {
        if self.token.is_none() && path(&self.flags.tokens).is_some() {
            let mut bits = [0; 16];
            tls::provider().secure_random.fill(&mut bits).map_err(|_| anyhow!("cannot draw a token"))?;
            let text = format!("{:032x}", u128::from_be_bytes(bits));
            secrets::hide_token(&text);
            self.token = text.parse().ok();
        }
        Ok(())
    }

    /// The variables that give a child of this process the same credentials.
    pub(crate) fn environment(&self) -> Vec<(&'static str, OsString)> {
        let Flags { token_file: _, tokens, insecure, tls_cert, tls_key, tls_ca } = self.flags.clone();
        let variables = [
            (TOKEN_VARIABLE, self.token.as_ref().map(|token| token.reveal().into())),
            ("STYLUS_TOKEN_FILE", None),
            ("STYLUS_TOKENS", tokens),
            ("STYLUS_INSECURE", Some(insecure.to_string().into())),
            ("STYLUS_TLS_CERT", tls_cert),
            ("STYLUS_TLS_KEY", tls_key),
            ("STYLUS_TLS_CA", tls_ca),
        ];
        variables.map(|(name, value)| (name, value.unwrap_or_default())).into()
    }

    /// Listens at `address`, which `flag` chose, if these credentials are enough for it.
    pub(crate) async fn listen(&self, address: &str, flag: &str) -> anyhow::Result<Port> {
        let cannot = || format!("cannot listen on {address} (choose another with {flag})");
        let places: Vec<_> = lookup_host(address).await.with_context(cannot)?.collect();
        let gate = self.gate(&places)?;
        let listener = TcpListener::bind(&places[..]).await.with_context(cannot)?;
        if !is_loopback(&listener.local_addr()?) {
            self.warn(address, &gate)?;
        }
        Ok(Port { listener, gate })
    }

    /// The gate for a port at one of `places`.
    pub(crate) fn gate(&self, places: &[SocketAddr]) -> anyhow::Result<Gate> {
        let identity = match (path(&self.flags.tls_cert), path(&self.flags.tls_key)) {
            (Some(chain), Some(key)) => Some(Identity::read(chain, key).map_err(refusal("--tls-cert and --tls-key"))?),
            (None, None) => None,
            _ => return Err(usage("TLS needs both --tls-cert and --tls-key")),
        };
        let tokens = Tokens::new(&self.grants()?);
        match places.iter().find(|place| !is_loopback(place)) {
            Some(place) if tokens.is_open() && !self.flags.insecure => Err(usage(format!(
                "{place} is not a loopback address, so it needs credentials: set {TOKEN_VARIABLE}, or give \
                 --token-file or --tokens. With --insecure, whoever can reach it can do anything"
            ))),
            _ => Ok(Gate { tokens, identity }),
        }
    }

    fn grants(&self) -> anyhow::Result<Vec<(Token, Right)>> {
        let listed = path(&self.flags.tokens).map(|file| read(file).and_then(|text| Tokens::parse(&text)));
        let mut grants = listed.transpose().map_err(refusal("--tokens"))?.unwrap_or_default();
        grants.extend(self.token.clone().map(|token| (token, Right::Admin)));
        Ok(grants)
    }

    fn warn(&self, address: &str, gate: &Gate) -> anyhow::Result<()> {
        if gate.tokens.is_open() {
            tracing::warn!("--insecure: whoever can reach {address} can use it without a token");
        } else if gate.identity.is_none() {
            tracing::warn!("{address} has no TLS, so tokens and records travel unencrypted; see --tls-cert");
        }
        if self.grants()?.iter().any(|(token, _)| token.reveal().len() < STRONG_TOKEN_BYTES) {
            tracing::warn!("a token of under {STRONG_TOKEN_BYTES} characters can be guessed");
        }
        Ok(())
    }

    /// The way to the broker at `address`, if it is over TLS. The broker of `data` has said itself what it speaks.
    pub(crate) fn tls(&self, address: &str, data: &Data) -> anyhow::Result<Option<Tls>> {
        let ca = path(&self.flags.tls_ca);
        if !address.starts_with(tls::SCHEME) && (ca.is_none() || data.has_announced(address)) {
            return Ok(None);
        }
        let trusted = ca.map(tls::certificates).transpose().map_err(refusal("--tls-ca"))?;
        Ok(Some(Tls::new(trusted, Some(data.certificate())).context("cannot set up TLS")?))
    }
}

impl Port {
    /// Its address as a client of the native protocol on this machine names it.
    pub(crate) fn address(&self) -> std::io::Result<String> {
        let scheme = if self.gate.identity.is_some() { tls::SCHEME } else { "" };
        let mut address = self.listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Ok(format!("{scheme}{address}"))
    }
}

pub(crate) fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn path(flag: &Option<OsString>) -> Option<&Path> {
    flag.as_deref().filter(|path| !path.is_empty()).map(Path::new)
}

fn read(file: &Path) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(file).and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 > FILE_BYTES => Err(format!("its file is larger than {FILE_BYTES} bytes")),
        Ok(_) => Ok(text),
        Err(cause) => Err(format!("cannot read its file: {cause}")),
    }
}

fn refusal(setting: &str) -> impl Fn(String) -> anyhow::Error {
    move |why| usage(format!("{setting}: {why}"))
}
