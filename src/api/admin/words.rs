//! Puts times into words, and matches the words of a search.

use std::borrow::Cow;

use jiff::Timestamp;

pub use crate::limit::wait::{duration, moment};
use crate::policy::lowercase;

pub fn until(end: Option<Timestamp>) -> String {
    end.map_or("with no end".into(), |end| format!("until {}", moment(end)))
}

/// Drops letter case and accents, so that `muller` finds `Müller`.
pub fn folded(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        lowercase(text)
    } else {
        deunicode::deunicode(&text.to_lowercase()).to_lowercase().into()
    }
}

/// Finds the texts that hold each of its words, in any order.
pub struct Search(Vec<String>);

impl Search {
    pub fn new(typed: &str) -> Self {
        Self(folded(typed).split_whitespace().map(Into::into).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finds(&self, text: &str) -> bool {
        self.is_empty() || {
            let text = folded(text);
            self.0.iter().all(|word| text.contains(word))
        }
    }
}
