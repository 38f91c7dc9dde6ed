//! Reads the words of a line of text: each `name=value`, and the places that the user named.

use std::{borrow::Cow, iter};

use percent_encoding::percent_decode_str;

use super::fields::{Fields, LineValues, push_plain};

const MAX_WORDS: usize = 64;

#[derive(Clone, Copy)]
pub struct Word<'a> {
    /// What stands before the `=` in `name=value`.
    pub name: &'a str,
    pub text: &'a str,
    /// The quote or bracket that it came in, or a space.
    within: u8,
}

/// Reads what a line has besides the fields of its format. `rest` is what the format left over,
/// and `name` is only a buffer to work in.
pub fn read_extras(
    line: &str,
    rest: &str,
    fields: &Fields,
    values: &mut LineValues,
    name: &mut String,
) {
    let mut missing = fields.chosen.iter().filter(|(index, _)| values.text[*index].is_empty());
    let is_whole_line_needed = missing.any(|(_, field)| !field.starts_with('?'));
    let text = if is_whole_line_needed { line } else { rest };
    if text.contains('=') {
        for word in words(text).take(MAX_WORDS).filter(|word| !word.name.is_empty()) {
            name.clear();
            push_plain(name, word.name);
            offer(name, word.text, fields, values);
        }
    }
    for (_, field) in &fields.chosen {
        let index = field.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        if let Some(word) = index.and_then(|index| words(line).nth(index)) {
            offer(field, word.text, fields, values);
        }
    }
}

/// Reads the two fields that can be told by their looks in a line of no known format: a time in
/// brackets, and a request line in quotes.
pub fn read_time_and_request(line: &str, fields: &Fields, values: &mut LineValues) {
    for Word { text, within, .. } in words(line).take(MAX_WORDS) {
        let starts_with_digit = text.starts_with(|first: char| first.is_ascii_digit());
        if within == b'[' && starts_with_digit && text.contains(['/', '-']) {
            offer("timelocal", text, fields, values);
        } else if within == b'"' && text.contains(" HTTP/") {
            offer("request", text, fields, values);
        }
    }
}

fn offer(name: &str, text: &str, fields: &Fields, values: &mut LineValues) {
    if let Some(targets) = fields.targets(name) {
        values.offer(targets, &unescape(text));
    }
}

/// Splits a line into words. A quote or bracket that is never closed runs to the end of the line.
pub fn words(mut rest: &str) -> impl Iterator<Item = Word<'_>> {
    iter::from_fn(move || {
        rest = Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty())?;
        let ends_name = |byte: u8| !byte.is_ascii_alphabetic() && !matches!(byte, b'_' | b'-');
        let equals = rest.bytes().position(ends_name).filter(|&at| rest.as_bytes()[at] == b'=');
        let (name, value) = equals.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let within = value.bytes().next().filter(|first| b"\"[".contains(first));
        let value = &value[usize::from(within.is_some())..];
        let bytes = value.as_bytes();
        let end = match within {
            Some(b'"') => memchr::memchr_iter(b'"', bytes).find(|&at| !is_escaped(bytes, at)),
            Some(_) => memchr::memchr(b']', bytes),
            None => bytes.iter().position(u8::is_ascii_whitespace),
        };
        rest = end.map_or("", |end| &value[end + 1..]);
        let text = &value[..end.unwrap_or(value.len())];
        Some(Word { name, text, within: within.unwrap_or(b' ') })
    })
}

/// Returns whether a backslash takes away the meaning of the byte at this place.
pub fn is_escaped(bytes: &[u8], at: usize) -> bool {
    bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// nginx and Apache write a byte that is not plain ASCII like `\xC3`.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let encoded = text.replace('%', "%25").replace("\\x", "%").replace("\\\"", "\"");
    percent_decode_str(&encoded).decode_utf8_lossy().into_owned().into()
}
