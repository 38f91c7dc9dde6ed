//! Parses one line of a log, in any of the formats, into the call that it stands for.

use std::mem;

use percent_encoding::percent_decode_str;

use super::{
    amount::LoggedAmount,
    fields::{
        ADDRESS, BARE_ADDRESS, DATE, ENDPOINT, FORWARDED, Fields, KEY, LOGGER, LineValues, METHOD,
        PATH, QUERY, SECOND_KEY, SIDECAR_PEER, STATUS, TENANT, TIME,
    },
    format_string::ChosenFormat,
    formats::{COMMON, CSV, Format, JSON, W3C},
    reader::{LineReader, Reading},
    time::TimeParser,
    wrappers::Wrappers,
};
use crate::{
    directory::{parse_address, rows::CsvHeader},
    limit::Millis,
};

const MAX_HOST_BYTES: usize = 253;
/// Envoy and AWS's classic load balancer log this as the request of a plain TCP connection.
const TCP_REQUEST: &str = "- - -";

/// The reason why a line does not count as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it fits no format")]
    NoFormat,
    #[error("it does not fit --format")]
    NotAsChosen,
    #[error("its format is {0}")]
    OtherFormat(&'static str),
    #[error("it has no time")]
    NoTime,
    #[error("its time is unclear")]
    BadTime,
    #[error("its date could have the day or the month first")]
    UnclearDate,
    #[error("its cost or meter could be more than one number")]
    UnclearAmount,
    #[error("it names no client")]
    NoClient,
    #[error("it is not an access line")]
    NotAccess,
    #[error("it is a list of several calls")]
    List,
    #[error("it is a directive")]
    Directive,
}

impl Unreadable {
    /// Returns whether the line is a sound call, so that going on without it would mislead.
    pub(super) fn is_fatal(self) -> bool {
        matches!(self, Self::UnclearDate | Self::UnclearAmount)
    }

    /// Returns what the user can do about a log of such lines.
    pub(super) fn help(self) -> &'static str {
        match self {
            Self::NoFormat => {
                "give the log's own nginx log_format or Envoy format string with --format, or \
                 name its fields with --time-field and --address-field or --tenant-field; each \
                 call must be on one line, as `jq -c '.[]'` writes them"
            }
            Self::NotAsChosen | Self::OtherFormat(_) => {
                "check --format against the log, or leave it out to have the format found"
            }
            Self::NoTime => "name the time's field with --time-field",
            Self::BadTime | Self::UnclearDate => {
                "say how times are written, like --time-format '%d/%m/%Y %H:%M:%S' for the day \
                 first, or name another field with --time-field"
            }
            Self::UnclearAmount => {
                "write amounts in plain digits, like 1201, or ignore costs with --cost-field none"
            }
            Self::NoClient => {
                "name the client's field with --tenant-field, --key-field or --address-field"
            }
            Self::NotAccess | Self::Directive => {
                "give a log of requests, or name the client's field with --address-field"
            }
            Self::List => "put each call on a line of its own, as `jq -c '.[]'` does",
        }
    }
}

/// The call that one line stands for.
pub struct Line<'a> {
    /// The name of the line's format.
    pub format: &'static str,
    pub wrappers: Wrappers,
    pub time: Millis,
    /// The values are in the order of [`Fields::names`]. One that the line lacks is empty.
    pub values: &'a [String],
    /// This is true if a cost or a meter's amount was left out, since it was not a whole number.
    pub has_bad_amount: bool,
    /// This is true if what follows the client and the time was not understood.
    pub is_partial: bool,
    /// This is true if the line names no client but one of the trusted proxies.
    pub is_from_proxy: bool,
}

/// A parser of lines, which reuses its buffers from one line to the next.
pub struct Parser<'a> {
    fields: &'a Fields,
    pub(super) reader: LineReader<'a>,
    times: TimeParser<'a>,
    values: LineValues,
    scratch: String,
}

impl<'a> Parser<'a> {
    /// Makes a parser for the rows of CSV under `header`. Without one, each line shows its own
    /// format.
    pub fn new(fields: &'a Fields, header: Option<&'a CsvHeader>) -> Self {
        Self {
            fields,
            reader: LineReader::new(fields, header),
            times: TimeParser::new(&fields.options),
            values: LineValues::new(fields),
            scratch: String::new(),
        }
    }

    /// Parses any bytes. A line counts if it has a time and a client, whatever else is damaged.
    pub fn parse(&mut self, line: &[u8]) -> Result<Line<'_>, Unreadable> {
        let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
        let Reading { format, wrappers, has_rest } = self.reader.read(&line, &mut self.values)?;
        if let Some(ChosenFormat::Named(chosen)) = self.fields.options.format
            && !format.is(chosen)
        {
            return Err(Unreadable::OtherFormat(format.name));
        }
        if format.is(&JSON) && !self.is_json_of_request() {
            return Err(Unreadable::NotAccess);
        }
        let time = self.time(format)?;
        if self.values.text[PATH] == TCP_REQUEST {
            return Err(Unreadable::NotAccess);
        }
        self.split_request(format);
        let is_proxy = self.find_address();
        let is_named = self.values.has_any([TENANT, KEY, SECOND_KEY]);
        if !is_named && !self.values.has_any([ADDRESS]) {
            return Err(Unreadable::NoClient);
        }
        self.normalise_status();
        let has_bad_amount = self.normalise_amounts(format)?;
        Ok(Line {
            format: format.name,
            wrappers,
            time,
            values: &self.values.text,
            has_bad_amount,
            is_partial: has_rest
                && !self.values.has_any([METHOD, PATH, STATUS])
                && format.is(&COMMON),
            is_from_proxy: is_proxy && !is_named,
        })
    }

    /// Returns the API keys of the last line, whether or not it was readable.
    pub(super) fn keys(&self) -> [&str; 2] {
        [KEY, SECOND_KEY].map(|index| &*self.values.text[index])
    }

    /// Returns false for the other things that servers log as JSON with a time and an address.
    fn is_json_of_request(&self) -> bool {
        let [logger, bare, address] =
            [LOGGER, BARE_ADDRESS, ADDRESS].map(|index| &self.values.text[index]);
        // Caddy's errors repeat requests that its access lines have too.
        let is_error = logger.starts_with("http.") && !logger.starts_with("http.log.access");
        let has_only_address = !bare.is_empty()
            && bare == address
            && !self.values.has_any([METHOD, PATH, TENANT, KEY, SECOND_KEY]);
        !is_error && !has_only_address
    }

    fn time(&mut self, format: &Format) -> Result<Millis, Unreadable> {
        let [time, date] = [TIME, DATE].map(|index| &*self.values.text[index]);
        if time.is_empty() {
            return Err(Unreadable::NoTime);
        }
        let is_only_a_clock = !date.is_empty() && time.bytes().take(3).any(|byte| byte == b':');
        if !is_only_a_clock {
            return self.times.parse(time);
        }
        // The W3C format names no zone, since its times are in UTC.
        let is_utc = format.is(&W3C)
            && !self.reader.has_local_times()
            && self.fields.options.time_format.is_none();
        self.scratch.clear();
        self.scratch.extend([date, " ", time, if is_utc { "Z" } else { "" }]);
        self.times.parse(&self.scratch)
    }

    /// Takes the method, the path and any chosen query parameters from the path's field. That may
    /// hold a whole request line, a URL or an endpoint's name.
    fn split_request(&mut self, format: &Format) {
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
            // API Gateway may log a route like `ANY /pets` in place of the path.
            if !target.starts_with('/')
                && let Some(route) = target.strip_prefix(method).or(target.strip_prefix("ANY"))
            {
                target = route.strip_prefix(' ').unwrap_or(target);
            }
        }
        let (mut path, query) = target.split_once('?').unwrap_or((target, ""));
        // In the W3C format, a URL may lack its scheme.
        if !path.starts_with('/')
            && let Some(rest) = (path.split_once("://").map(|(_, rest)| rest))
                .or(Some(path).filter(|path| format.is(&W3C) && path.contains('/')))
        {
            path = rest.find('/').map_or("/", |start| &rest[start..]);
        }
        let is_name = !path.contains('/') && values.text[ENDPOINT].is_empty();
        values.text[PATH].clear();
        values.set(if is_name { ENDPOINT } else { PATH }, path);

        for (index, field) in &self.fields.chosen {
            let Some(name) = field.strip_prefix('?') else { continue };
            let query = if query.is_empty() { &values.text[QUERY] } else { query };
            let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            if let Some((_, value)) = pairs.find(|(other, _)| *other == name) {
                let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
                values.set(*index, &value);
            }
        }
    }

    /// Finds the client's address. As in forward auth, it is the last hop that is not a trusted
    /// proxy. Returns true if the only hop is a trusted proxy.
    fn find_address(&mut self) -> bool {
        if self.values.has_any([SIDECAR_PEER]) && !self.values.has_any([FORWARDED, ADDRESS]) {
            self.values.text.swap(ADDRESS, SIDECAR_PEER);
        }
        let text = &mut self.values.text;
        let (mut addresses, mut is_trusted) = (0, false);
        let hops = text[FORWARDED].split(',').chain(text[ADDRESS].split(','));
        self.scratch.clear();
        for hop in hops.rev().filter(|hop| !hop.is_empty()) {
            let Some(address) = parse_address(hop) else { break };
            hop.trim().clone_into(&mut self.scratch);
            addresses += 1;
            is_trusted = self.fields.options.trusted_proxies.contains(address);
            if !is_trusted {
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
        is_trusted && addresses == 1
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
    fn normalise_amounts(&mut self, format: &Format) -> Result<bool, Unreadable> {
        let mut is_bad = false;
        for index in self.fields.amounts() {
            let text = &mut self.values.text[index];
            if !text.is_empty() {
                *text = match LoggedAmount::parse(text) {
                    LoggedAmount::Whole(amount) => amount.to_string(),
                    // Only CSV comes from spreadsheets. Elsewhere, `1.201` is a fraction.
                    LoggedAmount::Unclear if format.is(&CSV) => {
                        return Err(Unreadable::UnclearAmount);
                    }
                    LoggedAmount::Unclear | LoggedAmount::Other => String::new(),
                };
                is_bad |= text.is_empty();
            }
        }
        Ok(is_bad)
    }
}
