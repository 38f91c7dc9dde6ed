//! One line of a log, in any of the formats, as the call that it stands for.

use std::mem;

use percent_encoding::percent_decode_str;

use super::{
    fields::{
        ADDRESS, DATE, ENDPOINT, FORWARDED, Fields, KEY, LOGGER, METHOD, PATH, SECOND_KEY, TENANT,
        TIME, Values,
    },
    json,
    table::Rows,
    text,
    time::Times,
};
use crate::{
    directory::{parse_address, rows::Header},
    limit::Millis,
    policy::parse_amount,
};

const MAX_HOST_BYTES: usize = 253;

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

pub struct Line<'a> {
    pub time: Millis,
    /// At the places of [`Fields::names`]. One that the line lacks is empty.
    pub values: &'a [String],
    /// A cost or a meter's amount was not a whole number, and is left out.
    pub has_bad_amount: bool,
}

pub struct Parser<'a> {
    fields: &'a Fields,
    pub(super) rows: Option<Rows<'a>>,
    times: Times<'a>,
    values: Values,
    scratch: String,
}

impl<'a> Parser<'a> {
    /// With a header, for the rows under it. Otherwise each line shows its own format.
    pub fn new(fields: &'a Fields, header: Option<&Header>) -> Self {
        Self {
            fields,
            rows: header.map(|header| Rows::new(header, fields)),
            times: Times::new(&fields.choices),
            values: Values::new(fields),
            scratch: String::new(),
        }
    }

    /// Takes any bytes. A line counts if it has a time and a client, whatever else is damaged.
    pub fn parse(&mut self, line: &[u8]) -> Result<Line<'_>, Unreadable> {
        let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
        self.gather(line.trim_matches(|it: char| it.is_whitespace() || it == '\0'), &line);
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
            .all(|&place| self.values.text[place].is_empty())
        {
            return Err(Unreadable::NoClient);
        }
        let has_bad_amount = self.check_amounts();
        Ok(Line { time, values: &self.values.text, has_bad_amount })
    }

    /// The API keys of the last line, whether or not that was readable.
    pub(super) fn keys(&self) -> [&str; 2] {
        [KEY, SECOND_KEY].map(|place| &*self.values.text[place])
    }

    fn gather(&mut self, trimmed: &str, whole: &str) {
        let Self { fields, values, scratch, .. } = self;
        values.clear();
        if let Some(rows) = &mut self.rows {
            rows.read(whole, values);
        } else if trimmed.starts_with('{') {
            json::read(trimmed, fields, values, scratch);
        } else if !text::read(trimmed, fields, values)
            && let Some(start) = trimmed.find("{\"")
        {
            // After the words that a container runtime or syslog puts first.
            values.clear();
            json::read(&trimmed[start..], fields, values, scratch);
        }
    }

    fn time(&mut self) -> Result<Millis, Unreadable> {
        let [time, date] = [TIME, DATE].map(|place| &self.values.text[place]);
        if time.is_empty() {
            return Err(Unreadable::NoTime);
        }
        let is_only_a_clock = !date.is_empty() && time.bytes().take(3).any(|byte| byte == b':');
        let time = if is_only_a_clock { &format!("{date} {time}") } else { time };
        self.times.parse(time).ok_or(Unreadable::BadTime)
    }

    /// The path may have come as a whole request line or URL, or be an endpoint's name.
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

        for (place, field) in &self.fields.chosen {
            let Some(name) = field.strip_prefix('?') else { continue };
            let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            if let Some((_, value)) = pairs.find(|(other, _)| *other == name) {
                values.set(*place, &percent_decode_str(value).decode_utf8_lossy());
            }
        }
    }

    /// As in forward auth, the client is the last hop that is not a trusted proxy.
    fn find_address(&mut self) {
        let text = &mut self.values.text;
        let hops = text[FORWARDED].split(',').chain(text[ADDRESS].split(','));
        self.scratch.clear();
        for hop in hops.rev().filter(|hop| !hop.is_empty()) {
            let Some(address) = parse_address(hop) else { break };
            hop.trim().clone_into(&mut self.scratch);
            if !self.fields.choices.trusted_proxies.contains(address) {
                break;
            }
        }
        mem::swap(&mut text[ADDRESS], &mut self.scratch);
        // A host's name would be no address to Weir, and all such clients would count as one.
        let is_in_name = |it: char| it.is_alphanumeric() || "._-@ ".contains(it);
        if text[ADDRESS].is_empty()
            && text[TENANT].is_empty()
            && self.scratch.len() <= MAX_HOST_BYTES
            && self.scratch.chars().all(is_in_name)
        {
            mem::swap(&mut text[TENANT], &mut self.scratch);
        }
    }

    /// Leaves each as digits, or empty. True if any was no amount.
    fn check_amounts(&mut self) -> bool {
        let mut is_bad = false;
        for place in self.fields.amounts() {
            let text = &mut self.values.text[place];
            if !text.is_empty() {
                // Not `1.000`, which is a thousand in some countries.
                let zeros = [".0", ",0", ".00", ",00"];
                let whole = zeros.iter().find_map(|it| text.strip_suffix(it)).unwrap_or(text);
                *text = parse_amount(whole).map(|it| it.to_string()).unwrap_or_default();
                is_bad |= text.is_empty();
            }
        }
        is_bad
    }
}
