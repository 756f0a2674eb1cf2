//! Where requests go, and with which headers. Any part of either but the host may be a secret.

use std::fmt;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use url::Url;

/// The sink and its HTTP client set these themselves.
const RESERVED: [&str; 4] = [super::KEY_HEADER, "content-length", "transfer-encoding", "connection"];
/// Shorter words are more likely to be part of a message than of a secret.
const LEAST_SECRET_BYTES: usize = 6;
/// A part of a secret that has no digit is taken for a plain word, such as `events`, if it is shorter than this.
const LEAST_TOKEN_BYTES: usize = 16;

/// A URL and headers. It is shown by its host alone.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    secrets: Vec<String>,
}

impl Endpoint {
    /// An error never repeats the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("give a URL such as https://HOST/PATH")?;
        let mut secrets: Vec<_> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
        secrets
            .extend([url.path(), url.username()].into_iter().chain(url.query()).chain(url.password()).map(Into::into));
        secrets.extend(tokens(url.path()));
        let headers = [(CONTENT_TYPE, "application/json"), (USER_AGENT, concat!("stylus/", env!("CARGO_PKG_VERSION")))];
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
        Ok(Self { url, headers, secrets })
    }

    /// Sends a header with every request. An error never repeats the value.
    pub fn add_header(&mut self, name: &str, text: &str) -> Result<(), String> {
        let name = HeaderName::try_from(name).map_err(|_| "a header cannot have this name")?;
        if RESERVED.contains(&name.as_str()) {
            return Err("the sink sets this header itself".into());
        }
        let mut value = HeaderValue::try_from(text).map_err(|_| "it holds a line break or a control character")?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        self.hide(text);
        Ok(())
    }

    /// Keeps a header's value out of messages.
    pub(super) fn hide(&mut self, value: &str) {
        self.secrets.extend(value.split_whitespace().last().map(String::from));
        self.secrets.extend(tokens(value));
    }

    /// `text` from the server, which may quote the request, as one line that is safe to show.
    pub(super) fn censor(&self, text: &str) -> String {
        let mut secrets: Vec<_> = self.secrets.iter().filter(|it| it.len() >= LEAST_SECRET_BYTES).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"));
        let words = text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join(" ").chars().take(300).collect()
    }
}

/// The parts of a path or of a header's value that may be secrets on their own.
fn tokens(text: &str) -> Vec<String> {
    let parts = text.split(['/', ' ', '\t', ';', ',', '=', '"']);
    let is_token = |part: &&str| part.len() >= LEAST_TOKEN_BYTES || part.bytes().any(|byte| byte.is_ascii_digit());
    parts.filter(is_token).map(String::from).collect()
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_taken_out_of_an_answer_that_quotes_it_alone() {
        let mut endpoint = Endpoint::parse("https://example.com/events/hunter2/post").unwrap();
        endpoint.add_header("cookie", "id=hunter3; lang=en").unwrap();
        assert_eq!(endpoint.censor("no events for hunter2 or hunter3"), "no events for [secret] or [secret]");
    }
}
