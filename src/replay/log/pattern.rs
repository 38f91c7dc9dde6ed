//! Reads a line of text by the layouts of the named formats, or by the user's format string.
//!
//! A value ends at the first place where the text that follows it in the format appears, so a line
//! is passed over once. A value that does not look as its name requires rules the layout out.

use smallvec::SmallVec;

use super::{
    fields::{FieldTarget, Fields, LineValues},
    format_string::{ChosenFormat, FormatString, Variable},
    formats::{CUSTOM, Format, LAYOUTS, Layout},
    text::{is_escaped, unescape},
};
use crate::directory::{parse_address, rows::plain};

/// The wanted values of a line, each with where it goes. They wait here until the line has fitted.
type Found<'a> = SmallVec<[(&'a [FieldTarget], &'a str); 16]>;

/// A layout or a format string, made ready for the fields that are wanted.
pub struct Pattern {
    format: Option<&'static Format>,
    start: String,
    steps: Vec<Step>,
    then: Vec<Pattern>,
}

/// Returns the patterns that a line of text may begin with.
pub fn compile(fields: &Fields) -> Vec<Pattern> {
    match &fields.options.format {
        Some(ChosenFormat::Custom(string)) => {
            vec![Pattern::new(Some(&CUSTOM), string, End::Line, fields)]
        }
        _ => compile_layouts(LAYOUTS, fields),
    }
}

fn compile_layouts(layouts: &[Layout], fields: &Fields) -> Vec<Pattern> {
    let compile = |layout: &Layout| {
        let string = FormatString::parse(layout.text).expect("the layouts are valid");
        let then = compile_layouts(layout.then, fields);
        Pattern { then, ..Pattern::new(layout.format, &string, End::Word, fields) }
    };
    layouts.iter().map(compile).collect()
}

/// Puts the line's wanted fields in `values`, and returns its format and the text that is left
/// over. Returns `None`, and changes nothing, if the line fits no pattern.
pub fn read<'a>(
    line: &'a str,
    fields: &'a Fields,
    values: &mut LineValues,
) -> Option<(&'static Format, &'a str)> {
    let mut found = Found::new();
    let (mut patterns, mut format, mut rest) = (&fields.patterns, None, line);
    while !rest.is_empty()
        && let Some((pattern, after)) =
            patterns.iter().find_map(|pattern| Some((pattern, pattern.read(rest, &mut found)?)))
    {
        (patterns, format, rest) =
            (&pattern.then, pattern.format.or(format), after.trim_ascii_start());
    }
    let format = format?;
    let has_escapes = line.contains('\\');
    for &(targets, value) in &found {
        values.offer(targets, &if has_escapes { unescape(value) } else { value.into() });
    }
    Some((format, rest))
}

impl Pattern {
    /// `open_end` says where the last value ends, if no text follows it.
    fn new(
        format: Option<&'static Format>,
        string: &FormatString,
        open_end: End,
        fields: &Fields,
    ) -> Self {
        let step = |(index, variable): (usize, &Variable)| {
            let is_last = index + 1 == string.variables.len();
            let end = match (variable.after.is_empty(), is_last) {
                (false, _) => End::Text(variable.after.clone()),
                (true, false) => End::Path,
                (true, true) => open_end.clone(),
            };
            Step {
                end,
                may_be_cut: is_last || variable.after.trim().is_empty(),
                spaces: variable.spaces,
                shape: Shape::of(&variable.name),
                targets: targets(&variable.name, fields),
            }
        };
        let steps = string.variables.iter().enumerate().map(step).collect();
        Self { format, start: string.start.clone(), steps, then: Vec::new() }
    }

    /// Adds the values to `found` and returns the rest of the text, if its start fits.
    fn read<'a>(&'a self, text: &'a str, found: &mut Found<'a>) -> Option<&'a str> {
        let mut rest = text.strip_prefix(&*self.start)?;
        let before = found.len();
        for step in &self.steps {
            let Some((value, after)) = step.split(rest).filter(|it| step.shape.fits(it.0)) else {
                found.truncate(before);
                return None;
            };
            if !step.targets.is_empty() {
                found.push((&step.targets, value));
            }
            rest = after;
        }
        Some(rest)
    }
}

/// Returns where a variable's value goes. The user may also call it by a shorter name.
fn targets(name: &str, fields: &Fields) -> Vec<FieldTarget> {
    let short_names = match name {
        "remote_user" => [Some("user"), None],
        "body_bytes_sent" | "bytes_sent" => [Some("bytes"), None],
        "response_code" => [Some("status"), None],
        _ => [name.strip_prefix("http_"), name.strip_prefix("http_x_")],
    };
    let chosen = short_names.into_iter().flatten().flat_map(|name| fields.chosen_targets(name));
    fields.targets(&plain(name)).unwrap_or_default().iter().copied().chain(chosen).collect()
}

/// One variable of a pattern.
struct Step {
    end: End,
    /// This is true if the line may end before the value's `end` has come.
    may_be_cut: bool,
    spaces: usize,
    shape: Shape,
    targets: Vec<FieldTarget>,
}

/// Where a value ends.
#[derive(Clone)]
enum End {
    /// It ends where this text begins.
    Text(String),
    /// It ends where a path begins, as in `$host$request_uri`.
    Path,
    /// It ends at a space or a tab.
    Word,
    /// It runs to the end of the line.
    Line,
}

impl Step {
    /// Returns the value that the text starts with, and what follows the value's end.
    fn split<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let bytes = text.as_bytes();
        let length = match &self.end {
            End::Text(end) => return self.split_at_text(text, end),
            End::Path => memchr::memchr(b'/', bytes)?,
            End::Word => bytes.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()),
            End::Line => text.len(),
        };
        Some(text.split_at(length))
    }

    fn split_at_text<'a>(&self, text: &'a str, end: &str) -> Option<(&'a str, &'a str)> {
        let (bytes, first) = (text.as_bytes(), end.as_bytes()[0]);
        let is_address = matches!(self.shape, Shape::Address | Shape::Client);
        let (mut from, mut spaces) = (0, self.spaces);
        if first == b':' && is_address {
            // An IPv6 address has colons of its own, so its port follows the last one.
            let is_in_address = |byte: &&u8| byte.is_ascii_hexdigit() || b".:[]".contains(byte);
            let length = bytes.iter().take_while(is_in_address).count();
            from = bytes[..length].iter().rposition(|&byte| byte == b':').unwrap_or(0);
        }
        while let Some(offset) = memchr::memchr(first, &bytes[from..]) {
            let at = from + offset;
            from = at + 1;
            let is_in_value = match first {
                b' ' if spaces > 0 => {
                    spaces -= 1;
                    true
                }
                b' ' => (is_address || self.shape == Shape::List) && is_in_list(bytes, at),
                b'"' => is_escaped(bytes, at),
                _ => false,
            };
            if is_in_value {
                continue;
            }
            if bytes[at..].starts_with(end.as_bytes()) {
                return Some((&text[..at], &text[at + end.len()..]));
            }
            if !matches!(self.shape, Shape::Any | Shape::User) {
                return None;
            }
        }
        self.may_be_cut.then_some((text, ""))
    }
}

/// Returns whether the space at this place is part of a `, ` or ` : ` between the items of a list.
fn is_in_list(bytes: &[u8], at: usize) -> bool {
    let (before, after) = bytes.split_at(at);
    before.ends_with(b",") || before.ends_with(b" :") || after.starts_with(b" : ")
}

/// What a value must look like.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// An IP address, or a list that ends with one.
    Address,
    /// An address, a list of them, a host's name or a dash.
    Client,
    /// A user's name. It may have spaces, but must not take in other fields.
    User,
    Time,
    Status,
    Number,
    /// Anything without a space.
    Word,
    /// Anything with spaces only between the items of a list.
    List,
    Any,
}

impl Shape {
    fn of(name: &str) -> Self {
        match name {
            "client_ip" | "sidecar_peer" | "x_forwarded_for" => Self::Address,
            "remote_addr" => Self::Client,
            "remote_user" => Self::User,
            "time_local" | "time_iso8601" | "start_time" | "msec" | "date" | "time" => Self::Time,
            "status" | "response_code" => Self::Status,
            "bytes_sent" | "bytes_received" | "request_length" | "client_port" => Self::Number,
            "server_name" | "ssl_cipher" => Self::Word,
            "http_x_forwarded_for" | "proxy_add_x_forwarded_for" => Self::List,
            _ if name.starts_with("downstream_remote_address") => Self::Client,
            _ if name.starts_with("upstream_") => Self::List,
            _ => Self::Any,
        }
    }

    fn fits(self, value: &str) -> bool {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        match self {
            Self::Address => value.rsplit(',').next().and_then(parse_address).is_some(),
            Self::Client => !value.bytes().any(|byte| matches!(byte, b'"' | b'/' | b'=' | b'|')),
            Self::User => {
                let is_field = |word: &str| word == "-" || parse_address(word).is_some();
                !value.contains(' ') || !value.split(' ').any(is_field)
            }
            Self::Time => value.bytes().any(|byte| byte.is_ascii_digit()),
            // Envoy logs 0 where there was no response, and HAProxy logs -1.
            Self::Status => {
                value.len() == 3 && is_digits(value) || matches!(value, "-" | "0" | "-1")
            }
            // HAProxy puts a plus before a size that is not final.
            Self::Number => value == "-" || is_digits(value.trim_start_matches('+')),
            Self::Word | Self::List | Self::Any => true,
        }
    }
}
