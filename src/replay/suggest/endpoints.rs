//! Finds the endpoints of an API in a sample of its calls.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use crate::policy::RequestPath;

const MAX_ENDPOINTS: usize = 20;
/// The pattern of a path with more segments ends in `**`.
const MAX_SEGMENTS: usize = 6;
const MAX_SEGMENT_BYTES: usize = 24;
/// A segment that fewer clients use may be a name or a key, so it becomes `*`.
const MIN_CLIENTS: usize = 3;
/// An endpoint has at least one call in this many, unless it is for signing in.
const MIN_SHARE: usize = 200;
const SIGN_IN: [&str; 13] = [
    "login", "log-in", "signin", "sign-in", "sign_in", "signup", "sign-up", "register", "token",
    "session", "sessions", "password", "otp",
];
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// This stands in for the method of a call that names its endpoint instead of a path.
const BY_NAME: &str = "";

/// What the search needs to know of one call.
pub struct SampledCall {
    client: u64,
    method: Option<&'static str>,
    /// The path's segments. One that is not a plain word, or that holds the call's key, is `None`.
    segments: Vec<Option<Box<str>>>,
}

impl SampledCall {
    /// Samples a call by its path. `client` is any number that is the same for one client's calls.
    pub fn new(client: u64, method: Option<&str>, path: &str, key: Option<&str>) -> Self {
        let key = key.and_then(|key| key.rsplit(' ').next()).map(str::to_lowercase);
        let is_shown = |segment: &str| {
            is_word(segment) && key.as_ref().is_none_or(|key| !segment.contains(key))
        };
        let method =
            method.map(|method| if method.eq_ignore_ascii_case("HEAD") { "GET" } else { method });
        let path = RequestPath::new(path);
        let segments = path.segments().iter().take(MAX_SEGMENTS + 1);
        Self {
            client,
            method: method.and_then(|method| {
                METHODS.into_iter().find(|own| own.eq_ignore_ascii_case(method))
            }),
            segments: segments
                .map(|segment| is_shown(segment).then(|| (**segment).into()))
                .collect(),
        }
    }

    /// Samples a call that names its endpoint.
    pub fn named(client: u64, endpoint: &str, key: Option<&str>) -> Self {
        Self { method: Some(BY_NAME), ..Self::new(client, None, endpoint, key) }
    }
}

/// Returns whether the segment is a word like `orders` or `v1`, and not an ID.
fn is_word(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    segment.len() <= MAX_SEGMENT_BYTES
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && segment.contains(char::is_alphabetic)
        && (digits == 0 || digits <= 2 && segment.len() <= "v1beta1".len())
}

/// An endpoint that was found in the log.
#[derive(Clone)]
pub struct FoundEndpoint {
    pub name: String,
    /// The method and path. An endpoint that calls give by name has none.
    pub pattern: Option<String>,
    /// Such an endpoint needs a limit of its own, since guessing passwords takes few calls.
    pub is_sign_in: bool,
    calls: usize,
}

/// Returns the busiest endpoints in the order to declare them: a word comes before the `*` that
/// would match it too.
pub fn find(sample: &[SampledCall]) -> Vec<FoundEndpoint> {
    let clients = sample.iter().map(|call| call.client).unique().take(MIN_CLIENTS).count();
    let mut search = EndpointSearch {
        min_calls: sample.len() / MIN_SHARE,
        min_clients: clients,
        found: Vec::new(),
    };
    for (method, calls) in grouped(sample.iter(), |call| call.method) {
        search.split(method, &mut Vec::new(), calls);
    }
    let found = search.found.into_iter().enumerate();
    let busiest = found.k_smallest_by_key(MAX_ENDPOINTS, |(index, endpoint)| {
        (Reverse((endpoint.is_sign_in, endpoint.calls)), *index)
    });
    let mut endpoints: Vec<FoundEndpoint> = Vec::new();
    for (_, mut endpoint) in busiest.sorted_by_key(|(index, _)| *index) {
        let name = endpoint.name.clone();
        for number in 2.. {
            if endpoints.iter().all(|other| other.name != endpoint.name) {
                break;
            }
            endpoint.name = format!("{name}-{number}");
        }
        endpoints.push(endpoint);
    }
    endpoints
}

/// Groups the calls in the order of their keys. The calls that have no key come last.
fn grouped<'a, Key: Ord>(
    calls: impl Iterator<Item = &'a SampledCall>,
    key: impl Fn(&'a SampledCall) -> Option<Key>,
) -> Vec<(Option<Key>, Vec<&'a SampledCall>)> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    calls.for_each(|call| groups.entry(key(call)).or_default().push(call));
    groups.into_iter().sorted_by_key(|(key, _)| key.is_none()).collect()
}

/// A walk down the tree of the sample's paths, one segment at a time.
struct EndpointSearch {
    min_calls: usize,
    min_clients: usize,
    found: Vec<FoundEndpoint>,
}

impl EndpointSearch {
    /// Finds the endpoints among calls that all have this method, and a path that begins with
    /// `start`.
    fn split<'a>(
        &mut self,
        method: Option<&str>,
        start: &mut Vec<&'a str>,
        calls: Vec<&'a SampledCall>,
    ) {
        let depth = start.len();
        let (ending, longer): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| call.segments.len() == depth);
        self.add(method, start, &ending);
        if depth == MAX_SEGMENTS {
            return self.add(method, &[&start[..], &["**"]].concat(), &longer);
        }
        let mut others = Vec::new();
        let mut branches = Vec::new();
        for (word, calls) in grouped(longer.into_iter(), |call| call.segments[depth].as_deref()) {
            let is_sign_in = || {
                let mut words =
                    calls.iter().flat_map(|call| call.segments[depth..].iter().flatten());
                matches!(method, Some("POST" | BY_NAME))
                    && words.any(|word| SIGN_IN.contains(&&**word))
            };
            match word {
                Some(word) if self.is_common(&calls, is_sign_in()) => branches.push((word, calls)),
                _ => others.extend(calls),
            }
        }
        for (word, calls) in branches.into_iter().chain([("*", others)]) {
            if !calls.is_empty() {
                start.push(word);
                self.split(method, start, calls);
                start.pop();
            }
        }
    }

    /// Returns whether there are enough calls, from enough clients, to make an endpoint.
    fn is_common(&self, calls: &[&SampledCall], is_sign_in: bool) -> bool {
        let clients = calls.iter().map(|call| call.client).unique();
        (is_sign_in || calls.len() >= self.min_calls)
            && clients.take(self.min_clients).count() == self.min_clients
    }

    /// Adds an endpoint for these segments, if its calls are common and it is more than wildcards.
    fn add(&mut self, method: Option<&str>, segments: &[&str], calls: &[&SampledCall]) {
        let is_sign_in = matches!(method, Some("POST" | BY_NAME))
            && segments.last().is_some_and(|last| SIGN_IN.contains(last));
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        let words = segments.iter().filter(|&&word| word != "api" && !is_version(word));
        let words =
            words.map(|word| if word.starts_with('*') { "any" } else { word }).collect_vec();
        let is_only_wildcards = !words.is_empty() && words.iter().all(|&word| word == "any");
        if is_only_wildcards || !self.is_common(calls, is_sign_in) {
            return;
        }
        let words = if words.is_empty() { vec!["root"] } else { words };
        let path = format!("/{}", segments.join("/"));
        let (name, pattern) = if method == Some(BY_NAME) {
            (segments.concat(), None)
        } else {
            let name = method.into_iter().chain(words).join("-").to_lowercase();
            (name, Some(method.into_iter().chain([&*path]).join(" ")))
        };
        if !name.is_empty() {
            self.found.push(FoundEndpoint { name, pattern, is_sign_in, calls: calls.len() });
        }
    }
}
