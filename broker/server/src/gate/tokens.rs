//! The tokens that a port accepts. Pure.

use std::sync::Arc;

use stylus_client::access::{Right, Token};
use stylus_client::limits::TOKEN_BYTES;
use subtle::ConstantTimeEq;

/// A token's length and bytes, at one size for all, so that the time of a comparison tells neither.
type Padded = [u8; 2 + TOKEN_BYTES];

/// With none, everybody may do everything.
#[derive(Clone, Default)]
pub struct Tokens(Arc<[(Padded, Right)]>);

impl Tokens {
    /// A token that is given twice has the greater of its rights.
    pub fn new(grants: &[(Token, Right)]) -> Self {
        Self(grants.iter().filter_map(|(token, right)| Some((pad(token.reveal().as_bytes())?, *right))).collect())
    }

    /// Reads lines of a right and a token. An error never quotes the text.
    pub fn parse(text: &str) -> Result<Vec<(Token, Right)>, String> {
        let grant = |line: &str| {
            let (word, token) = line.split_once(char::is_whitespace).unwrap_or_default();
            let right = Right::ALL.into_iter().find(|right| right.name() == word);
            let right = right.ok_or("write `read`, `write` or `admin`, a space and the token")?;
            Ok::<_, String>((token.parse()?, right))
        };
        let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, it)| !it.is_empty() && !it.starts_with('#'));
        let grants = lines.map(|(number, line)| grant(line).map_err(|why| format!("line {number}: {why}")));
        let grants = grants.collect::<Result<Vec<_>, _>>()?;
        if grants.is_empty() { Err("it holds no token".to_owned()) } else { Ok(grants) }
    }

    /// Whether clients need no token.
    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// What a client that has shown this may do; `None` if it may not come in.
    pub fn right_of(&self, shown: Option<&[u8]>) -> Option<Right> {
        if self.is_open() {
            return Some(Right::Admin);
        }
        let shown = pad(shown?)?;
        self.0.iter().filter(|(token, _)| token[..].ct_eq(&shown).into()).map(|(_, right)| *right).max()
    }
}

fn pad(token: &[u8]) -> Option<Padded> {
    let mut padded: Padded = [0; _];
    let (length, bytes) = padded.split_at_mut(2);
    bytes.get_mut(..token.len())?.copy_from_slice(token);
    length.copy_from_slice(&(token.len() as u16).to_be_bytes());
    Some(padded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_token_has_its_right() {
        let tokens = Tokens::new(&Tokens::parse("# two\r\nread  abc\r\n\nadmin\tabcd\nwrite abc\n").unwrap());
        assert_eq!(tokens.right_of(Some(b"abc")), Some(Right::Write));
        assert_eq!(tokens.right_of(Some(b"abcd")), Some(Right::Admin));
        for wrong in [&b""[..], b"ab", b"abc\0", b"ABC", b"abcde", &[b'a'; 1000]] {
            assert_eq!(tokens.right_of(Some(wrong)), None);
        }
        assert_eq!((tokens.right_of(None), Tokens::default().right_of(None)), (None, Some(Right::Admin)));
    }

    #[test]
    fn a_wrong_file_is_refused_and_not_quoted() {
        for text in ["hunter2", "hunter2 read", "read hunter2 # ann's", "owner hunter2", "read hünter2", "read"] {
            let error = Tokens::parse(&format!("read fine\n{text}")).unwrap_err();
            assert!(error.starts_with("line 2: ") && !error.contains("nter2"), "{error}");
        }
        assert!(Tokens::parse("# none yet\n").is_err());
    }
}
