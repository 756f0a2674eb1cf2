//! The secrets that this process knows of. Like its log, they belong to the process as a whole.
//!
//! Our own messages quote no secret. This is for those of users' code and of libraries, which may.

use std::borrow::Cow;
use std::cmp::Reverse;

use parking_lot::RwLock;

/// Anything shorter is more likely to be part of a message than to be a secret.
const LEAST_BYTES: usize = 6;
/// A variable with one of these in its name is a secret wherever it is used.
const WORDS: [&str; 8] = ["SECRET", "TOKEN", "PASSW", "PASSPHRASE", "CREDENTIAL", "AUTH", "SALT", "KEY"];

/// Each spelling of each secret, and what stands for it. The longest comes first, as it may contain another.
static HIDDEN: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());
static TOKENS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// From now on, [`redact`] shows `value` as `${variable}`.
pub fn hide(variable: &str, value: &str) {
    let quoted = [format!("{value:?}"), serde_json::Value::from(value).to_string()];
    let escaped = quoted.iter().map(|text| &text[1..text.len() - 1]);
    let mut hidden = HIDDEN.write();
    // A program's output is logged a line at a time.
    for spelling in escaped.chain([value]).chain(value.lines()).map(str::trim) {
        if spelling.len() >= LEAST_BYTES && hidden.iter().all(|(known, _)| known != spelling) {
            hidden.push((spelling.into(), format!("${{{variable}}}")));
        }
    }
    hidden.sort_by_key(|(spelling, _)| Reverse(spelling.len()));
}

/// Hides a broker's token, which users' programs do not inherit either.
pub fn hide_token(token: &str) {
    hide("STYLUS_TOKEN", token);
    TOKENS.write().push(token.into());
}

/// Whether a variable's name says that it holds a secret.
pub fn is_secret_name(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    WORDS.iter().any(|word| name.contains(word))
}

/// Whether a variable is kept from users' programs: it holds a token, or says where tokens or a key are.
pub fn is_withheld(variable: &str, value: &str) -> bool {
    variable.starts_with("STYLUS_TOKEN")
        || variable == "STYLUS_TLS_KEY"
        || TOKENS.read().iter().any(|token| token == value.trim())
}

/// `text` without the secrets. It is borrowed if it has none.
pub fn redact(text: &str) -> Cow<'_, str> {
    HIDDEN.read().iter().fold(Cow::Borrowed(text), |text, (secret, mask)| match text.contains(secret) {
        true => text.replace(secret, mask).into(),
        false => text,
    })
}

/// A text that is stored and compared, without `secrets`. It still changes when one of those in it does, and depends
/// on nothing else that this process knows.
pub fn seal(text: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| secret.len() >= LEAST_BYTES);
    match secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]")) {
        same if same == text => same,
        redacted => format!("{redacted} #{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_each_spelling_and_a_short_value_is_not() {
        hide("PEM", "first \"line\"\nsecond\\line");
        hide("LEAST", "17");
        let text = r#"17: "first \"line\"\nsecond\\line", or first "line" and then second\line"#;
        assert_eq!(redact(text), r#"17: "${PEM}", or ${PEM} and then ${PEM}"#);
    }

    #[test]
    fn a_sealed_text_changes_with_its_secret() {
        let secrets = ["old pepper".into(), "new pepper".into()];
        let (old, new) = (seal("md5(old pepper)", &secrets), seal("md5(new pepper)", &secrets));
        assert!(old != new && old.starts_with("md5([secret]) #"), "{old}");
        assert_eq!(seal("md5(name)", &secrets), "md5(name)");
    }
}
