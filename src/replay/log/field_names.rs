//! Lists the fields of a line, so that an error can show what there is to choose from.

use std::fmt;

use itertools::Itertools;
use serde_json::Value;

use super::{ltsv, mask, text};

const MAX_NAMES: usize = 60;
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// The fields of one line, with anything that could be a key masked.
#[derive(Clone, Default)]
pub struct FieldNames {
    /// This is false for a line of text, whose fields have only places.
    are_named: bool,
    names: Vec<String>,
}

impl FieldNames {
    pub fn named<Name: AsRef<str>>(names: impl IntoIterator<Item = Name>) -> Self {
        let names = names.into_iter().take(MAX_NAMES).map(|name| mask::name(name.as_ref()));
        Self { are_named: true, names: names.collect() }
    }

    /// Lists the fields of a line that is under no header. `message` is the line without its
    /// wrappers, and `keys` are the API keys that were found in it.
    pub fn of_line(line: &str, message: &str, keys: [&str; 2]) -> Self {
        let is_title = |cell: &str| {
            cell.chars().all(|c| c.is_alphabetic() || " \"_-.()@".contains(c)) && !cell.is_empty()
        };
        if let Ok(object @ Value::Object(_)) = serde_json::from_str(message) {
            Self::named(json_paths("", &object))
        } else if ltsv::is_ltsv(message) {
            Self::named(ltsv::pairs(message).map(|(label, _)| label))
        } else if line.contains(SEPARATORS) && line.split(SEPARATORS).all(is_title) {
            // This is a header of CSV in which no column of times was found.
            Self::named(line.split(SEPARATORS).map(|cell| cell.trim_matches([' ', '"'])))
        } else {
            let words = (1..).zip(text::words(line)).take(MAX_NAMES).map(|(place, word)| {
                let text = mask::excerpt(word.text.as_bytes(), keys);
                match word.name {
                    "" => format!("{place}={text}"),
                    name => format!("{}={text}", mask::name(name)),
                }
            });
            Self { are_named: false, names: words.collect() }
        }
    }

    /// Returns whichever list tells more. A log often begins with lines that are no calls.
    pub fn better(self, other: Self) -> Self {
        let worth = |list: &Self| (list.are_named, list.names.len());
        if worth(&other) > worth(&self) { other } else { self }
    }
}

impl fmt::Display for FieldNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = if self.are_named { "fields" } else { "fields by place" };
        write!(f, "{title}: {}", self.names.iter().format(", "))
    }
}

/// Returns the path of each value within this one, like `request.headers.host`.
fn json_paths(path: &str, value: &Value) -> Vec<String> {
    let Value::Object(object) = value else { return vec![path.to_owned()] };
    let dot = if path.is_empty() { "" } else { "." };
    object.iter().flat_map(|(key, value)| json_paths(&format!("{path}{dot}{key}"), value)).collect()
}
