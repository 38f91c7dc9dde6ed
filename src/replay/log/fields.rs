//! Says which field of a line holds what, by the names that gateways use or as the user says.

use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::{
    format_string::ChosenFormat,
    formats::{Format, NAMED},
    pattern::{self, Pattern},
};
use crate::{
    directory::rows::{NULLS, plain},
    policy::{Addresses, attribute},
};

/// These are indexes among a line's values. Those from `STATUS` on are kept, and the user's come
/// last.
pub const TIME: usize = 0;
pub const DATE: usize = 1;
pub const FORWARDED: usize = 2;
pub const LOGGER: usize = 3;
/// The value at `SIGN` is that of a field which only one format has. Its rank says which.
pub const SIGN: usize = 4;
/// This is the query, where a log has it apart from the path.
pub const QUERY: usize = 5;
/// Istio's downstream address is the client only of a request that has no X-Forwarded-For.
pub const SIDECAR_PEER: usize = 6;
/// A field that is called only `address` may as well hold a server's own.
pub const BARE_ADDRESS: usize = 7;
pub const STATUS: usize = 8;
pub const COST: usize = 9;
pub const ADDRESS: usize = 10;
pub const TENANT: usize = 11;
pub const KEY: usize = 12;
/// A request may have a key in `Authorization` beside the one in `X-API-Key`.
pub const SECOND_KEY: usize = 13;
pub const METHOD: usize = 14;
pub const PATH: usize = 15;
pub const ENDPOINT: usize = 16;
pub const TIER: usize = 17;

/// The name of the value at `STATUS`. `status` is left for an attribute of the user's own.
pub const RESPONSE_STATUS: &str = "the response's status";

/// Each value has a name, and those of its usual fields, best first. Only letters and digits count
/// in a field's name, so `request.client_ip` is `requestclientip`.
const USUAL: [(&str, &str); 18] = [
    (
        "time",
        "msec starttime startutc startedat timeiso8601 timelocal ts timestamp datetime time \
         timeutc timestamputc eventtime createdat startlocal date",
    ),
    ("date", "date"),
    (
        "forwarded_for",
        "xforwardedfor httpxforwardedfor forwardedfor requestheadersxforwardedfor \
         requestxforwardedfor",
    ),
    ("logger", "logger"),
    ("the format's sign", ""),
    ("the query", "args querystring"),
    ("the sidecar's peer", "sidecarpeer"),
    ("the bare address", "address"),
    (
        RESPONSE_STATUS,
        "downstreamstatus responsecode responsestatus responsestatuscode httpstatuscode \
         httpstatus statuscode status",
    ),
    ("cost", "hitsaddend cost hits"),
    (
        attribute::REMOTE_ADDRESS,
        "clientip requestclientip requestremoteip requestremoteaddr clienthost remoteaddr \
         remoteaddress downstreamremoteaddress downstreamremoteaddresswithoutport remoteip \
         clientaddr clientaddress sourceip ipaddress ip address client",
    ),
    (
        attribute::TENANT,
        "tenant tenantid tenantname consumerusername consumerid customer customerid account \
         accountid clientid",
    ),
    (attribute::API_KEY, "apikey xapikey httpxapikey requestheadersxapikey requestxapikey"),
    (
        attribute::API_KEY,
        "authorization httpauthorization requestheadersauthorization requestauthorization \
         remoteuser",
    ),
    (attribute::METHOD, "method requestmethod httpmethod verb"),
    (
        attribute::PATH,
        "requesturi requestpath xenvoyoriginpath xenvoyoriginalpath path request uri url \
         requesturl endpoint",
    ),
    (attribute::ENDPOINT, ""),
    (attribute::TIER, "tier plan consumertags"),
];
/// Gateways write these for a value that is missing or secret.
const BLANKS: [&str; 5] = ["", "-", "null", "REDACTED", "[REDACTED]"];
const MAX_VALUE_BYTES: usize = 8192;

/// What the user says about a log.
#[derive(Clone, Default)]
pub struct LogOptions {
    /// Without this, each line may be in any of the named formats.
    pub format: Option<ChosenFormat>,
    /// `time`, `cost`, [`RESPONSE_STATUS`] or an attribute, each with its field. The field `none` switches one off.
    pub fields: Vec<(String, String)>,
    /// Meters, each with its field.
    pub meters: Vec<(String, String)>,
    pub time_format: Option<String>,
    /// The zone of times that name none, which is UTC by default.
    pub zone: Option<TimeZone>,
    pub trusted_proxies: Addresses,
}

/// Where a field's value goes. Of several fields for one value, that of the lowest rank wins.
#[derive(Clone, Copy)]
pub struct FieldTarget {
    index: usize,
    rank: usize,
}

/// The values that are wanted of each line, and the fields that may hold them.
pub struct Fields {
    pub options: LogOptions,
    /// The name of each value, by its index.
    pub names: Vec<String>,
    /// The fields that the user named, each with the index of its value.
    pub chosen: Vec<(usize, String)>,
    pub first_meter: usize,
    /// The ways in which a line of text may begin.
    pub(super) patterns: Vec<Pattern>,
    /// This also holds each prefix of a name, with no target, so that one look-up tells whether a
    /// JSON object is worth entering.
    targets: HashMap<String, Vec<FieldTarget>>,
}

impl Fields {
    pub fn new(options: LogOptions) -> Self {
        let mut names: Vec<String> = USUAL.iter().map(|(name, _)| (*name).to_owned()).collect();
        let mut chosen = Vec::new();
        for (name, field) in &options.fields {
            let known = names.iter().position(|other| other.eq_ignore_ascii_case(name));
            chosen.push((known.unwrap_or(names.len()), field.clone()));
            names.extend(known.is_none().then(|| name.to_lowercase()));
        }
        let first_meter = names.len();
        for (meter, field) in &options.meters {
            chosen.push((names.len(), field.clone()));
            names.push(meter.to_lowercase());
        }

        let mut targets: HashMap<String, Vec<FieldTarget>> = HashMap::default();
        let mut add = |field: &str, index: usize, rank: usize| {
            for (end, _) in field.char_indices() {
                targets.entry(field[..end].to_owned()).or_default();
            }
            targets.entry(field.to_owned()).or_default().push(FieldTarget { index, rank });
        };
        for (index, (name, usual)) in USUAL.iter().enumerate() {
            let is_free = |field: &str| {
                chosen.iter().all(|(other, taken)| names[*other] != *name && plain(taken) != field)
            };
            let of_formats = NAMED.iter().flat_map(|format| format.fields);
            let of_formats = of_formats.filter(|it| it.0 == index).map(|it| &it.1);
            let known = [usual].into_iter().chain(of_formats).flat_map(|it| it.split_whitespace());
            for (rank, field) in known.enumerate().filter(|it| is_free(it.1)) {
                add(field, index, rank);
            }
        }
        for (rank, format) in NAMED.iter().enumerate() {
            format.signs.split_whitespace().for_each(|sign| add(sign, SIGN, rank));
        }
        chosen.retain(|(_, field)| field != "none");
        for (rank, (index, field)) in chosen.iter().enumerate() {
            if !field.starts_with('?') {
                add(&plain(field), *index, rank);
            }
        }
        let fields = Self { options, names, chosen, first_meter, patterns: Vec::new(), targets };
        Self { patterns: pattern::compile(&fields), ..fields }
    }

    /// Returns where a field's value goes because the user named that field.
    pub fn chosen_targets(&self, name: &str) -> impl Iterator<Item = FieldTarget> {
        let chosen = self.chosen.iter().enumerate();
        let named =
            chosen.filter(move |(_, it)| !it.1.starts_with('?') && plain(&it.1) == plain(name));
        named.map(|(rank, &(index, _))| FieldTarget { index, rank })
    }

    /// Returns where a field's value goes, or `None` if no wanted field even starts with this name.
    pub fn targets(&self, name: &str) -> Option<&[FieldTarget]> {
        self.targets.get(name).map(Vec::as_slice)
    }

    pub fn is_time(&self, name: &str) -> bool {
        self.targets(&plain(name)).is_some_and(|targets| targets.iter().any(|it| it.index == TIME))
    }

    /// Returns the indexes of the values that are numbers.
    pub fn amounts(&self) -> impl Iterator<Item = usize> {
        [COST].into_iter().chain(self.first_meter..self.names.len())
    }
}

/// Appends a key's letters and digits to a name, in lower case.
pub fn push_plain(name: &mut String, key: &str) {
    if key.is_ascii() {
        let letters = key.bytes().filter(u8::is_ascii_alphanumeric);
        name.extend(letters.map(|byte| char::from(byte.to_ascii_lowercase())));
    } else {
        name.push_str(&plain(key));
    }
}

/// The values of one line, by index. A value that it lacks is empty.
pub struct LineValues {
    pub text: Vec<String>,
    ranks: Vec<usize>,
}

impl LineValues {
    pub fn new(fields: &Fields) -> Self {
        let count = fields.names.len();
        Self { text: vec![String::new(); count], ranks: vec![usize::MAX; count] }
    }

    pub fn clear(&mut self) {
        self.text.iter_mut().for_each(String::clear);
        self.ranks.fill(usize::MAX);
    }

    /// Returns the case of this format that the line has a sign of, or else the format itself.
    pub fn case_of(&self, general: &'static Format) -> &'static Format {
        NAMED.get(self.ranks[SIGN]).copied().filter(|format| format.is(general)).unwrap_or(general)
    }

    pub fn has_any<const N: usize>(&self, indexes: [usize; N]) -> bool {
        indexes.iter().any(|&index| !self.text[index].is_empty())
    }

    pub fn offer(&mut self, targets: &[FieldTarget], value: &str) {
        let value = value.trim();
        // No blank starts with a digit or a slash, as most values do.
        let may_be_blank = !matches!(value.as_bytes(), [b'0'..=b'9' | b'/', ..]);
        if may_be_blank && (BLANKS.contains(&value) || NULLS.contains(&value)) {
            return;
        }
        for &FieldTarget { index, rank } in targets {
            if rank < self.ranks[index] {
                self.ranks[index] = rank;
                self.set(index, value);
            }
        }
    }

    /// Sets a value. Its line breaks become spaces, since the spool separates values by them.
    pub fn set(&mut self, index: usize, value: &str) {
        let mut end = value.len().min(MAX_VALUE_BYTES);
        while !value.is_char_boundary(end) {
            end -= 1;
        }
        let text = &mut self.text[index];
        text.clear();
        text.push_str(&value[..end]);
        if text.contains('\n') {
            *text = text.replace('\n', " ");
        }
    }
}
