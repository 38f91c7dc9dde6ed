//! Reads the common and combined formats of nginx, Apache and Traefik, and Envoy's default one.

use std::{borrow::Cow, iter};

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::fields::{Fields, LineValues};
use crate::directory::{parse_address, rows::plain};

const MAX_WORDS: usize = 64;
/// Envoy's X-Forwarded-For is the first quoted word from this far after the time. Istio's format
/// has more words before it.
const ENVOY_FORWARDED: usize = 8;

#[derive(Clone, Copy)]
struct Word<'a> {
    /// What stands before the `=` in `name=value`.
    name: &'a str,
    text: &'a str,
    /// The quote or bracket that it came in, or a space.
    within: u8,
}

/// Puts the line's wanted fields in `values`. Returns false if it is in none of these formats.
pub fn read(line: &str, fields: &Fields, values: &mut LineValues) -> bool {
    let words: SmallVec<[Word; 24]> = words(line).take(MAX_WORDS).collect();
    let mut offer = |name: &str, text: &str| {
        if let Some(targets) = fields.targets(name) {
            values.offer(targets, &unescape(text));
        }
    };
    let time = words.iter().position(is_time);
    if let Some(time) = time {
        let (before, after) = (&words[..time], &words[time + 1..]);
        offer("timelocal", words[time].text);
        let host = before.len().checked_sub(3).map(|index| &before[index..]);
        let is_address = |word: &&Word| parse_address(word.text).is_some();
        // A virtual host or a collector's own words may come first, and a user may have spaces.
        let client = host.and_then(|it| it.first()).filter(is_address);
        let client = client.or_else(|| before.iter().rfind(is_address));
        let client = client.or(host.filter(|it| it[1].text == "-").and_then(|it| it.first()));
        let names: &[&str] = if let Some(client) = client {
            offer("remoteaddr", client.text);
            for name in ["remoteuser", "user"].iter().filter(|_| host.is_some()) {
                offer(name, before[time - 1].text);
            }
            &["request", "status", "bytes", "referer", "useragent", "xforwardedfor"]
        } else {
            let quoted = after.iter().skip(ENVOY_FORWARDED - 1).filter(|it| it.within == b'"');
            let names = ["xforwardedfor", "useragent", "requestid", "authority"];
            names.iter().zip(quoted).for_each(|(name, word)| offer(name, word.text));
            &["request", "status"]
        };
        names.iter().zip(after).for_each(|(name, word)| offer(name, word.text));
    }
    // A `name=value` counts only if the line is in a known format, or the user named some field.
    if time.is_some() || !fields.chosen.is_empty() {
        for word in words.iter().filter(|word| !word.name.is_empty()) {
            offer(&plain(word.name), word.text);
        }
    }
    for (_, field) in &fields.chosen {
        let index = field.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        if let Some(word) = index.and_then(|index| words.get(index)) {
            offer(field, word.text);
        }
    }
    time.is_some()
}

fn is_time(word: &Word<'_>) -> bool {
    word.within == b'['
        && word.text.starts_with(|first: char| first.is_ascii_digit())
        && word.text.contains(['/', '-'])
}

/// A quote or bracket that is never closed runs to the end of the line.
fn words(mut rest: &str) -> impl Iterator<Item = Word<'_>> {
    iter::from_fn(move || {
        rest = Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty())?;
        let ends_name = |byte: u8| !byte.is_ascii_alphabetic() && !matches!(byte, b'_' | b'-');
        let equals = rest.bytes().position(ends_name).filter(|&at| rest.as_bytes()[at] == b'=');
        let (name, value) = equals.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let within = value.bytes().next().filter(|first| b"\"[".contains(first));
        let value = &value[usize::from(within.is_some())..];
        let bytes = value.as_bytes();
        let is_unescaped = |&at: &usize| {
            bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
        };
        let end = match within {
            Some(b'"') => memchr::memchr_iter(b'"', bytes).find(is_unescaped),
            Some(_) => memchr::memchr(b']', bytes),
            None => bytes.iter().position(u8::is_ascii_whitespace),
        };
        rest = end.map_or("", |end| &value[end + 1..]);
        let text = &value[..end.unwrap_or(value.len())];
        Some(Word { name, text, within: within.unwrap_or(b' ') })
    })
}

/// nginx and Apache write a byte that is not plain ASCII like `\xC3`.
fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let encoded = text.replace('%', "%25").replace("\\x", "%").replace("\\\"", "\"");
    percent_decode_str(&encoded).decode_utf8_lossy().into_owned().into()
}
