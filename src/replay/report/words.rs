//! Numbers, times and users' text, as reports show them.

use indicatif::HumanCount;
use jiff::Timestamp;

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `1 call`, `2,000 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Never rounded to nothing, or to all.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        0.0 => "0%".to_owned(),
        100.0 => "100%".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        percent @ ..1.0 => format!("{percent:.2}%"),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}

/// In UTC.
pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// With nothing that drives a terminal, ends a line or turns text around.
pub fn printable(text: &str) -> String {
    let is_unsafe = |it: char| {
        it.is_control()
            || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || matches!(it, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, "\u{fffd}")
}
