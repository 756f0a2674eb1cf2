//! Tokens, and what they allow.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits::TOKEN_BYTES;

/// The secret that a client presents. Nothing prints it but [`Token::reveal`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(String);

/// What a token allows. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// To read streams and lags, and to be a Kafka consumer.
    Read,
    /// To make streams, append to them and run nodes.
    Write,
    /// To change or delete what exists.
    Admin,
}

impl Token {
    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl FromStr for Token {
    type Err = String;

    /// Blank space around it, such as a file's last newline, is no part of it.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if (1..=TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("a token is 1 to {TOKEN_BYTES} printable ASCII characters, with no space"))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl Right {
    /// From the least.
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Admin];

    /// The word for it in files and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        }
    }

    /// Whether it includes `needed`. The error is for the client.
    pub fn allows(self, needed: Self) -> Result<(), String> {
        if self >= needed {
            return Ok(());
        }
        Err(format!("this needs a token with the {} right, and the one given has {}", needed.name(), self.name()))
    }
}
