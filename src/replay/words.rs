//! Writes numbers, times and users' text as reports show them.

use indicatif::HumanCount;
use jiff::Timestamp;

use crate::limit::Notation;

/// Writes a number with thousands separators.
pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Writes an amount of a meter, as in `2,000` or `$12.50`.
pub fn amount_of(amount: u64, notation: &Notation) -> String {
    if notation.is_plain() { number(amount) } else { notation.show(amount) }
}

/// Writes a count with its noun, as in `1 call` or `2,000 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Writes a share as a percentage. It never rounds a few to none, or nearly all to all.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        0.0 => "0%".to_owned(),
        100.0 => "100%".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        percent @ ..1.0 => format!("{percent:.2}%"),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}

/// Writes a time to the minute, in UTC.
pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// Replaces each character that could drive a terminal, end a line or reverse the text.
pub fn printable(text: &str) -> String {
    let is_unsafe = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, "\u{fffd}")
}
