//! Puts times into words, and matches the words of a search.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::{limit::Millis, policy::lowercase};

const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)];

/// Writes a duration in its two largest units, as in `3 h 20 min`.
pub fn duration(millis: Millis) -> String {
    let seconds = millis.div_ceil(1000).max(1);
    let largest = UNITS.iter().position(|&(_, length)| seconds >= length).unwrap_or_default();
    let (unit, length) = UNITS[largest];
    match UNITS.get(largest + 1).map(|&(next, size)| (next, seconds % length / size)) {
        Some((next, rest @ 1..)) => format!("{} {unit} {rest} {next}", seconds / length),
        _ => format!("{} {unit}", seconds / length),
    }
}

/// Writes a time. The console finds times of this form in a sentence, and shows them in the
/// browser's zone.
pub fn moment(at: Timestamp) -> String {
    format!("{at:.0}")
}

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
