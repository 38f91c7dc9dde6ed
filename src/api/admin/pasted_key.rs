//! Finds the API key in text that a user has pasted.

use crate::{
    decision::possible_keys,
    policy::{KeyHash, Mistake, lowercase, parse_key},
};

/// Text that may be an API key: bare, as its `sha256:`, as a header's value or as a whole header.
pub struct PastedKey {
    /// These are the keys that it may hold. If no tenant has any of them, the last one counts.
    pub keys: Vec<KeyHash>,
    pub is_hash: bool,
    /// It has the form of a credential, so it must not be taken for a name and stored.
    pub is_credential: bool,
}

impl PastedKey {
    pub fn new(typed: &str) -> Result<Self, Mistake> {
        let text = typed.trim().trim_matches(['"', '\'']);
        let header = text.split_once(':').filter(|(name, _)| !name.contains(' '));
        let (name, value) = header.unwrap_or(("", text));
        let is_header = is_key_header(name, value);
        let texts = possible_keys(if is_header { value } else { text });
        if lowercase(&texts[0]).starts_with("sha256:") {
            return Ok(Self {
                keys: vec![parse_key(&texts[0])?],
                is_hash: true,
                is_credential: true,
            });
        }
        let is_basic = texts.len() > 1 && texts[0].contains(':');
        let is_credential = is_header || is_basic || lowercase(text).starts_with("bearer ");
        // A key may itself begin with a quote, and a header may have any name.
        let all = [typed.trim().into()].into_iter().chain(possible_keys(value)).chain(texts);
        let keys = all.filter_map(|text| parse_key(&text).ok()).collect();
        Ok(Self { keys, is_hash: false, is_credential })
    }
}

/// Says whether these are surely a header that holds a key, and not a name such as `Acme: Europe`.
fn is_key_header(name: &str, value: &str) -> bool {
    let name = lowercase(name);
    let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
    let is_written_as_header = value.starts_with(' ') || name.contains('-');
    last_word == "authorization"
        || ["key", "apikey", "token"].contains(&last_word) && is_written_as_header
}
