//! Reads labelled tab-separated values, like `host:192.0.2.1<TAB>status:200`.

use super::{
    fields::{Fields, LineValues, push_plain},
    text::unescape,
};
use crate::directory::parse_address;

/// Returns whether the line starts with two labelled values.
pub fn is_ltsv(line: &str) -> bool {
    let is_in_label = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let is_labelled = |cell: &str| {
        cell.as_bytes().first().is_some_and(u8::is_ascii_alphabetic)
            && cell.trim_start_matches(is_in_label).starts_with(':')
    };
    line.split_once('\t').is_some_and(|(first, rest)| is_labelled(first) && is_labelled(rest))
}

/// Returns each label with its value.
pub fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split('\t').filter_map(|cell| cell.split_once(':'))
}

/// Puts the line's wanted fields in `values`. `name` is only a buffer to work in.
pub fn read(line: &str, fields: &Fields, values: &mut LineValues, name: &mut String) {
    for (label, value) in pairs(line) {
        name.clear();
        push_plain(name, label);
        // These customary labels mean other things in JSON and CSV.
        let usual_name = match &**name {
            "req" => Some("request"),
            "user" => Some("remoteuser"),
            // Some logs have the server's name in `host`.
            "host" if parse_address(value).is_some() => Some("client"),
            _ => None,
        };
        let names = [Some(&**name), usual_name].into_iter().flatten();
        for targets in names.filter_map(|name| fields.targets(name)) {
            values.offer(targets, &unescape(value));
        }
    }
}
