//! Keeps credentials out of messages. A server that refuses a request may quote all of it.

use std::cmp::Reverse;
use std::error::Error;

const SECRET_WORDS: [&str; 4] = ["KEY", "SECRET", "TOKEN", "PROXY_URL"];
/// An error can hold a whole page from a proxy.
const MESSAGE_CHARS: usize = 600;

/// The longest comes first, as it may contain another.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn among(variables: &[(String, String)]) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in variables {
            let is_about_one = name.ends_with("_FILE") || name.ends_with("_ENABLED");
            // The contents of a key file may have been put where its path belongs.
            if value.contains('{') || (SECRET_WORDS.iter().any(|word| name.contains(word)) && !is_about_one) {
                secrets.push(value.trim().to_owned());
            }
            // A shared access signature is a query, which is taken apart and encoded again.
            for (_, signature) in url::form_urlencoded::parse(value.as_bytes()).filter(|(key, _)| key == "sig") {
                secrets.push(signature.into_owned());
            }
        }
        let encoded = |secret: &String| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>();
        secrets.extend(secrets.iter().map(encoded).collect::<Vec<_>>());
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    /// `error` and its first cause, as one line that is safe to show.
    pub(super) fn describe(&self, error: &dyn Error) -> String {
        let mut text = error.to_string();
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
        if let Some(cause) = cause.filter(|cause| !text.contains(cause)) {
            text = format!("{text}: {cause}");
        }
        let text = self.0.iter().fold(text, |text, secret| text.replace(secret, "[secret]"));
        text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MESSAGE_CHARS).collect()
    }
}
