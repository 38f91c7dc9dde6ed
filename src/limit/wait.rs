//! Puts waits and times into words, in the same way for operators and for end clients.

use jiff::Timestamp;

use super::Millis;

const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)];
/// A longer wait is also given as the time at which it ends.
const LONG_WAIT: Millis = 600_000;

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

/// Ends a sentence such as "Try again…", for a wait that is over at `end`.
pub fn describe_wait(wait: Millis, end: Millis) -> String {
    let end = Timestamp::from_millisecond(end as i64).ok().filter(|_| wait > LONG_WAIT);
    let at = end.map(|end| format!(", at {}", moment(end))).unwrap_or_default();
    format!("in {}{at}", duration(wait))
}
