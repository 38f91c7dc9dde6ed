//! Masks what could be an API key in the parts of a log that messages and reports show.

use itertools::Itertools;

use crate::directory::parse_address;

pub const MASK: &str = "***";
const MAX_EXCERPT_CHARS: usize = 72;
/// A word with more letters than this is masked, since it could be a key.
const MAX_SHOWN_LETTERS: usize = 10;
/// A field's name has at most this many digits, as `time_iso8601` does.
const MAX_NAME_DIGITS: usize = 4;

/// Returns the start of some text. A key could be anywhere in it, so every word that could be one
/// is masked, and so are the known `keys`.
pub fn excerpt(text: &[u8], keys: [&str; 2]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(16 * MAX_EXCERPT_CHARS)]);
    // A key may follow a scheme like `Bearer`.
    let keys = keys.into_iter().filter_map(|key| key.split_whitespace().last());
    let text = keys.fold(text, |text, key| text.replace(key, MASK).into());
    let runs = text.trim().chars().chunk_by(|&c| c.is_alphanumeric() || "._-+~%".contains(c));
    let runs = runs.into_iter().map(|(is_word, run)| {
        let run: String = run.collect();
        if is_word && could_be_secret(&run) { MASK.to_owned() } else { run }
    });
    shortened(&runs.collect::<String>())
}

/// Returns a field's name, unless it looks more like a key than a name.
pub fn name(name: &str) -> String {
    let digits = name.bytes().filter(u8::is_ascii_digit).count();
    if digits > MAX_NAME_DIGITS { MASK.to_owned() } else { shortened(name) }
}

/// Returns the start of the text, with no control characters.
pub fn shortened(text: &str) -> String {
    let mut shown = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = shown.by_ref().take(MAX_EXCERPT_CHARS).collect();
    if shown.next().is_some() { start + "…" } else { start }
}

/// Returns false for short plain words as in `index.html`, a version like `v1`, a part of a time
/// and an IP address.
fn could_be_secret(word: &str) -> bool {
    let is_plain = word.split('.').all(|word| {
        word.len() <= MAX_SHOWN_LETTERS
            && word.chars().all(char::is_alphabetic)
            && (word.chars().skip(1).all(|c| !c.is_uppercase()) || word.to_uppercase() == word)
    });
    let is_part_of_time = word.len() <= "2027-01-02T04".len()
        && word
            .split(['-', '.', '+', 'T', 'Z'])
            .all(|part| part.len() <= 4 && part.bytes().all(|byte| byte.is_ascii_digit()));
    let is_version = matches!(word.as_bytes(), [b'v', b'0'..=b'9']);
    !is_plain && !is_version && !is_part_of_time && parse_address(word).is_none()
}
