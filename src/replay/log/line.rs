//! Parses one line of a log, in any of the formats, into the call that it stands for.

use std::mem;

use percent_encoding::percent_decode_str;

use super::{
    csv_rows::CsvRows,
    fields::{
        ADDRESS, DATE, ENDPOINT, FORWARDED, Fields, KEY, LOGGER, LineValues, METHOD, PATH,
        SECOND_KEY, STATUS, TENANT, TIME,
    },
    json, text,
    time::TimeParser,
};
use crate::{
    directory::{parse_address, rows::CsvHeader},
    limit::Millis,
    policy::parse_amount,
};

const MAX_HOST_BYTES: usize = 253;

/// The reason why a line does not count as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has no time")]
    NoTime,
    #[error("its time is unclear")]
    BadTime,
    #[error("it names no client")]
    NoClient,
    #[error("it is not an access line")]
    NotAccess,
    #[error("it is a list of several calls")]
    List,
}

/// The call that one line stands for.
pub struct Line<'a> {
    pub time: Millis,
    /// The values are in the order of [`Fields::names`]. One that the line lacks is empty.
    pub values: &'a [String],
    /// This is true if a cost or a meter's amount was left out, since it was not a whole number.
    pub has_bad_amount: bool,
}

/// A parser of lines, which reuses its buffers from one line to the next.
pub struct Parser<'a> {
    fields: &'a Fields,
    pub(super) rows: Option<CsvRows<'a>>,
    times: TimeParser<'a>,
    values: LineValues,
    scratch: String,
}

impl<'a> Parser<'a> {
    /// Makes a parser for the rows of CSV under `header`. Without one, each line shows its own
    /// format.
    pub fn new(fields: &'a Fields, header: Option<&CsvHeader>) -> Self {
        Self {
            fields,
            rows: header.map(|header| CsvRows::new(header, fields)),
            times: TimeParser::new(&fields.options),
            values: LineValues::new(fields),
            scratch: String::new(),
        }
    }

    /// Parses any bytes. A line counts if it has a time and a client, whatever else is damaged.
    pub fn parse(&mut self, line: &[u8]) -> Result<Line<'_>, Unreadable> {
        let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
        self.read_values(line.trim_matches(|c: char| c.is_whitespace() || c == '\0'), &line);
        if self.rows.is_none() && json::is_list(&line) {
            return Err(Unreadable::List);
        }
        // Caddy's errors repeat requests that its access lines have too.
        let logger = &self.values.text[LOGGER];
        if logger.starts_with("http.") && !logger.starts_with("http.log.access") {
            return Err(Unreadable::NotAccess);
        }
        let time = self.time()?;
        self.split_request();
        self.find_address();
        if [ADDRESS, TENANT, KEY, SECOND_KEY]
            .iter()
            .all(|&index| self.values.text[index].is_empty())
        {
            return Err(Unreadable::NoClient);
        }
        self.normalise_status();
        let has_bad_amount = self.normalise_amounts();
        Ok(Line { time, values: &self.values.text, has_bad_amount })
    }

    /// Returns the API keys of the last line, whether or not it was readable.
    pub(super) fn keys(&self) -> [&str; 2] {
        [KEY, SECOND_KEY].map(|index| &*self.values.text[index])
    }

    /// Reads the line's values in whichever format it has.
    fn read_values(&mut self, trimmed: &str, whole: &str) {
        let Self { fields, values, scratch, .. } = self;
        values.clear();
        if let Some(rows) = &mut self.rows {
            rows.read(whole, values);
        } else if trimmed.starts_with('{') {
            json::read(trimmed, fields, values, scratch);
        } else if !text::read(trimmed, fields, values)
            && let Some(start) = trimmed.find("{\"")
        {
            // A container runtime or syslog may put words of its own before the JSON.
            values.clear();
            json::read(&trimmed[start..], fields, values, scratch);
        }
    }

    fn time(&mut self) -> Result<Millis, Unreadable> {
        let [time, date] = [TIME, DATE].map(|index| &self.values.text[index]);
        if time.is_empty() {
            return Err(Unreadable::NoTime);
        }
        let is_only_a_clock = !date.is_empty() && time.bytes().take(3).any(|byte| byte == b':');
        let time = if is_only_a_clock { &format!("{date} {time}") } else { time };
        self.times.parse(time).ok_or(Unreadable::BadTime)
    }

    /// Takes the method, the path and any chosen query parameters from the path's field. That may
    /// hold a whole request line, a URL or an endpoint's name.
    fn split_request(&mut self) {
        let values = &mut self.values;
        mem::swap(&mut self.scratch, &mut values.text[PATH]);
        let mut target = &*self.scratch;
        if let Some((method, rest)) = target.split_once(' ')
            && method.bytes().all(|byte| byte.is_ascii_alphabetic())
        {
            if values.text[METHOD].is_empty() {
                values.set(METHOD, method);
            }
            let protocol = rest.rsplit_once(' ').filter(|(_, last)| last.starts_with("HTTP"));
            target = protocol.map_or(rest, |(target, _)| target);
        }
        let (mut path, query) = target.split_once('?').unwrap_or((target, ""));
        if !path.starts_with('/')
            && let Some((_, rest)) = path.split_once("://")
        {
            path = rest.find('/').map_or("/", |start| &rest[start..]);
        }
        let is_name = !path.contains('/') && values.text[ENDPOINT].is_empty();
        values.text[PATH].clear();
        values.set(if is_name { ENDPOINT } else { PATH }, path);

        for (index, field) in &self.fields.chosen {
            let Some(name) = field.strip_prefix('?') else { continue };
            let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            if let Some((_, value)) = pairs.find(|(other, _)| *other == name) {
                values.set(*index, &percent_decode_str(value).decode_utf8_lossy());
            }
        }
    }

    /// Finds the client's address. As in forward auth, it is the last hop that is not a trusted
    /// proxy.
    fn find_address(&mut self) {
        let text = &mut self.values.text;
        let hops = text[FORWARDED].split(',').chain(text[ADDRESS].split(','));
        self.scratch.clear();
        for hop in hops.rev().filter(|hop| !hop.is_empty()) {
            let Some(address) = parse_address(hop) else { break };
            hop.trim().clone_into(&mut self.scratch);
            if !self.fields.options.trusted_proxies.contains(address) {
                break;
            }
        }
        mem::swap(&mut text[ADDRESS], &mut self.scratch);
        // A host's name becomes the tenant. As an address it would be invalid, and all such
        // clients would count as one.
        let is_in_name = |c: char| c.is_alphanumeric() || "._-@ ".contains(c);
        if text[ADDRESS].is_empty()
            && text[TENANT].is_empty()
            && self.scratch.len() <= MAX_HOST_BYTES
            && self.scratch.chars().all(is_in_name)
        {
            mem::swap(&mut text[TENANT], &mut self.scratch);
        }
    }

    /// Leaves only the number of a status like `401 Unauthorized`, and drops what is no status.
    fn normalise_status(&mut self) {
        let text = &mut self.values.text[STATUS];
        text.truncate(text.bytes().take_while(u8::is_ascii_digit).count());
        // Envoy logs 0 where there was no response.
        if text.len() != 3 && text != "0" {
            text.clear();
        }
    }

    /// Rewrites each amount as plain digits. Returns true if any was not a whole number and was
    /// dropped.
    fn normalise_amounts(&mut self) -> bool {
        let mut is_bad = false;
        for index in self.fields.amounts() {
            let text = &mut self.values.text[index];
            if !text.is_empty() {
                // Three zeros are not stripped, since `1.000` is a thousand in some countries.
                let zeros = [".0", ",0", ".00", ",00"];
                let whole = zeros.iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
                *text = parse_amount(whole).map(|amount| amount.to_string()).unwrap_or_default();
                is_bad |= text.is_empty();
            }
        }
        is_bad
    }
}
