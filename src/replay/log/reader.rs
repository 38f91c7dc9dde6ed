//! Takes a line's wrappers off, finds its format, and has that format's reader take its values.

use super::{
    csv_rows::CsvRows,
    field_names::FieldNames,
    fields::{Fields, LineValues},
    format_string::ChosenFormat,
    formats::{CSV, Format, JSON, LTSV, W3C, WORDS},
    json,
    line::Unreadable,
    ltsv, pattern, text,
    w3c::{self, W3cRows},
    wrappers::{self, DOCKER, Wrappers},
};
use crate::directory::rows::CsvHeader;

/// An error lists the fields within this much of a line.
const MAX_LISTED_BYTES: usize = 16 << 10;

/// How a line was read.
pub struct Reading {
    pub format: &'static Format,
    pub wrappers: Wrappers,
    /// This is true if a line of text goes on after the fields of its format.
    pub has_rest: bool,
}

/// A reader of the lines of one file, in their order.
pub struct LineReader<'a> {
    fields: &'a Fields,
    header: Option<&'a CsvHeader>,
    pub csv: Option<CsvRows<'a>>,
    /// The columns that the last `#Fields:` named.
    w3c: Option<W3cRows<'a>>,
    /// A buffer for the name of a field.
    name: String,
}

impl<'a> LineReader<'a> {
    pub fn new(fields: &'a Fields, header: Option<&'a CsvHeader>) -> Self {
        let csv = header.map(|header| CsvRows::new(header, fields));
        Self { fields, header, csv, w3c: None, name: String::new() }
    }

    /// Takes note of a directive of the W3C format.
    pub fn follow(&mut self, directive: &str) {
        self.w3c = W3cRows::new(directive, self.fields).or(self.w3c.take());
    }

    /// Returns whether the W3C columns have local times, as IIS's Advanced Logging can write.
    pub fn has_local_times(&self) -> bool {
        self.w3c.as_ref().is_some_and(|rows| rows.names.iter().any(|name| name == "time-local"))
    }

    /// Replaces `values` with the line's wanted fields.
    pub fn read(&mut self, line: &str, values: &mut LineValues) -> Result<Reading, Unreadable> {
        values.clear();
        let mut wrappers = Wrappers::new();
        if let Some(csv) = &mut self.csv {
            csv.read(line, values);
            return Ok(Reading { format: &CSV, wrappers, has_rest: false });
        }
        let line = trim(line);
        if w3c::is_directive(line) {
            self.follow(line);
            return Err(Unreadable::Directive);
        }
        if json::is_list(line) {
            return Err(Unreadable::List);
        }
        let in_docker = wrappers::docker_message(line);
        wrappers.extend(in_docker.is_some().then_some(DOCKER));
        let line = in_docker.as_deref().map_or(line, trim);

        // A format may itself begin like a prefix, with a time for one. So if the line fits none
        // without its prefixes, they are put back one by one.
        let mut prefixes = wrappers::prefixes(line);
        loop {
            let message = prefixes.last().map_or(line, |(_, message)| message);
            if let Some((format, has_rest)) = self.read_message(line, message, values) {
                wrappers.extend(prefixes.iter().map(|(wrapper, _)| *wrapper));
                return Ok(Reading { format, wrappers, has_rest });
            }
            if prefixes.pop().is_none() {
                break;
            }
        }
        if self.fields.options.format.is_some() {
            return Err(Unreadable::NotAsChosen);
        }
        if self.fields.chosen.is_empty() {
            return Err(Unreadable::NoFormat);
        }
        text::read_time_and_request(line, self.fields, values);
        text::read_extras(line, line, self.fields, values, &mut self.name);
        Ok(Reading { format: &WORDS, wrappers, has_rest: false })
    }

    /// Reads what stands within a line's wrappers, if it fits a format. Returns that format, and
    /// whether text is left over.
    fn read_message(
        &mut self,
        line: &str,
        message: &str,
        values: &mut LineValues,
    ) -> Option<(&'static Format, bool)> {
        let Self { fields, name, .. } = self;
        if !matches!(fields.options.format, Some(ChosenFormat::Custom(_))) {
            // An item of a list may have the list's bracket or comma before it.
            let item = match message.as_bytes() {
                [b'[' | b',', ..] => message[1..].trim_ascii_start(),
                _ => message,
            };
            if item.starts_with('{') {
                json::read(item, fields, values, name);
                return Some((values.case_of(&JSON), false));
            }
            if ltsv::is_ltsv(message) {
                ltsv::read(message, fields, values, name);
                return Some((&LTSV, false));
            }
            if self.w3c.as_ref().is_some_and(|rows| rows.read(message, values)) {
                return Some((values.case_of(&W3C), false));
            }
        }
        let (format, rest) = pattern::read(message, fields, values)?;
        text::read_extras(line, rest, fields, values, name);
        Some((format, !rest.is_empty()))
    }

    /// Lists the fields of the line that was read last. `keys` are the API keys found in it.
    pub fn field_names(&self, line: &[u8], keys: [&str; 2]) -> FieldNames {
        if let Some(header) = self.header {
            return FieldNames::named(&header.names);
        }
        if let Some(rows) = &self.w3c {
            return FieldNames::named(&rows.names);
        }
        if let Some(ChosenFormat::Custom(string)) = &self.fields.options.format {
            return FieldNames::named(string.variables.iter().map(|variable| &variable.name));
        }
        let line = String::from_utf8_lossy(&line[..line.len().min(MAX_LISTED_BYTES)]);
        let in_docker = wrappers::docker_message(trim(&line));
        let line = trim(in_docker.as_deref().unwrap_or(&line));
        let message = wrappers::prefixes(line).last().map_or(line, |(_, message)| *message);
        FieldNames::of_line(line, message, keys)
    }
}

fn trim(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || c == '\0')
}
