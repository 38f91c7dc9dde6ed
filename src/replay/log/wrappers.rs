//! Takes off what syslog, Docker and Kubernetes put around a line.

use arrayvec::ArrayVec;
use serde::Deserialize;

use super::text::is_escaped;

/// This many wrappers may stand before a line, within Docker's JSON.
const MAX_PREFIXES: usize = 3;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// What a line was found in. Its text is what reports call it.
pub type Wrapper = &'static str;
/// The wrappers of one line, from the outside in.
pub type Wrappers = ArrayVec<Wrapper, { MAX_PREFIXES + 1 }>;

pub const DOCKER: Wrapper = "docker";

/// Returns the message in a line of Docker's `json-file` driver.
pub fn docker_message(line: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Entry {
        log: String,
        #[serde(rename = "stream")]
        _stream: serde::de::IgnoredAny,
    }
    let entry: Entry = line.starts_with(r#"{"log":"#).then(|| serde_json::from_str(line))?.ok()?;
    Some(entry.log)
}

/// Returns each prefix that the line seems to have, from the outside in, with what follows it.
pub fn prefixes(mut line: &str) -> ArrayVec<(Wrapper, &str), MAX_PREFIXES> {
    let mut found = ArrayVec::new();
    while !found.is_full()
        && let Some((wrapper, rest)) = prefix(line)
    {
        line = rest.trim_ascii_start();
        found.push((wrapper, line));
    }
    found
}

fn prefix(line: &str) -> Option<(Wrapper, &str)> {
    if line.starts_with('{') {
        return None;
    }
    let (first, rest) = word(line)?;
    if is_timestamp(first) {
        let container = after_cri_tags(rest).map(|rest| ("kubernetes", rest));
        let syslog = || after_syslog_tag(rest).map(|rest| ("syslog", rest));
        // A bare time is what `--timestamps` adds in kubectl and Docker.
        container.or_else(syslog).or(Some(("timestamps", rest)))
    } else if first.starts_with("[pod/") {
        Some(("kubernetes", rest))
    } else if let Some(rest) = rest.strip_prefix("| ") {
        Some(("compose", rest))
    } else {
        after_syslog_header(line, first).map(|rest| ("syslog", rest))
    }
}

/// Splits off the first word.
fn word(text: &str) -> Option<(&str, &str)> {
    let (word, rest) = text.split_once(' ')?;
    Some((word, rest.trim_ascii_start()))
}

fn is_timestamp(word: &str) -> bool {
    matches!(word.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..])
}

fn is_month(word: &str) -> bool {
    word.len() == 3 && MONTHS.contains(&word)
}

/// Skips the stream and the flag that containerd and CRI-O write after the time.
fn after_cri_tags(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("stdout ").or_else(|| text.strip_prefix("stderr "))?;
    rest.strip_prefix(['F', 'P'])
}

/// Skips a header of RFC 3164 or RFC 5424. Files mostly lack the priority, like `<134>`.
fn after_syslog_header<'a>(line: &'a str, first_word: &str) -> Option<&'a str> {
    let Some(rest) = line.strip_prefix('<') else {
        return is_month(first_word).then(|| after_syslog_tag(skip_words(line, 3)?))?;
    };
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('>')?;
    match word(rest)? {
        // The version is followed by the time, host, program, process and kind of message.
        ("1", rest) => after_structured_data(skip_words(rest, 5)?),
        (time, rest) if is_timestamp(time) => after_syslog_tag(rest),
        (month, rest) if is_month(month) => after_syslog_tag(skip_words(rest, 2)?),
        // HAProxy's `format short` has only the priority.
        _ => Some(rest),
    }
}

fn skip_words(text: &str, count: usize) -> Option<&str> {
    (0..count).try_fold(text, |text, _| Some(word(text)?.1))
}

/// Skips a tag like `haproxy[7]:`, and the host if one stands before it.
fn after_syslog_tag(text: &str) -> Option<&str> {
    let (first, after_first) = word(text)?;
    let second = word(after_first).filter(|(second, _)| second.ends_with(':'));
    second.map(|(_, rest)| rest).or(first.ends_with(':').then_some(after_first))
}

fn after_structured_data(text: &str) -> Option<&str> {
    let bytes = text.as_bytes();
    let is_end = |&at: &usize| !is_escaped(bytes, at) && bytes.get(at + 1) == Some(&b' ');
    let rest = match text.strip_prefix('-') {
        Some(rest) => rest,
        None => &text[memchr::memchr_iter(b']', bytes).find(is_end)? + 1..],
    };
    Some(rest.trim_start_matches([' ', '\u{feff}']))
}
