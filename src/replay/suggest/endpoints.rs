//! Finds the endpoints of an API in a sample of its calls.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use crate::policy::RequestPath;

const MAX_ENDPOINTS: usize = 20;
/// A longer path ends in `**`.
const MAX_SEGMENTS: usize = 6;
const MAX_SEGMENT_BYTES: usize = 24;
/// A segment that fewer clients use may be a name or a key, so it becomes `*`.
const MIN_CLIENTS: usize = 3;
/// An endpoint has at least one call in so many, unless it is for signing in.
const MIN_SHARE: usize = 200;
const SIGN_IN: [&str; 13] = [
    "login", "log-in", "signin", "sign-in", "sign_in", "signup", "sign-up", "register", "token",
    "session", "sessions", "password", "otp",
];
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// In place of a method, for a call that names its endpoint.
const BY_NAME: &str = "";

pub struct Sampled {
    client: u64,
    method: Option<&'static str>,
    /// None for one that is no plain word.
    segments: Vec<Option<Box<str>>>,
}

impl Sampled {
    /// `client` is the same for the calls of one client.
    pub fn new(client: u64, method: Option<&str>, path: &str, key: Option<&str>) -> Self {
        let key = key.and_then(|key| key.rsplit(' ').next()).map(str::to_lowercase);
        let is_shown = |it: &str| is_word(it) && key.as_ref().is_none_or(|key| !it.contains(key));
        let method = method.map(|it| if it.eq_ignore_ascii_case("HEAD") { "GET" } else { it });
        let path = RequestPath::new(path);
        let segments = path.segments().iter().take(MAX_SEGMENTS + 1);
        Self {
            client,
            method: method
                .and_then(|it| METHODS.into_iter().find(|own| own.eq_ignore_ascii_case(it))),
            segments: segments.map(|it| is_shown(it).then(|| (**it).into())).collect(),
        }
    }

    pub fn named(client: u64, endpoint: &str, key: Option<&str>) -> Self {
        Self { method: Some(BY_NAME), ..Self::new(client, None, endpoint, key) }
    }
}

/// Like `orders` or `v1`, and not like an ID.
fn is_word(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    segment.len() <= MAX_SEGMENT_BYTES
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && segment.contains(char::is_alphabetic)
        && (digits == 0 || digits <= 2 && segment.len() <= "v1beta1".len())
}

#[derive(Clone)]
pub struct Endpoint {
    pub name: String,
    /// None for one that calls name.
    pub pattern: Option<String>,
    /// Guessing passwords is slow, so such an endpoint needs a limit of its own.
    pub is_sign_in: bool,
    calls: usize,
}

/// In the order to declare them in: a word before the `*` that would match it too.
pub fn find(sample: &[Sampled]) -> Vec<Endpoint> {
    let clients = sample.iter().map(|call| call.client).unique().take(MIN_CLIENTS).count();
    let mut search =
        Search { min_calls: sample.len() / MIN_SHARE, min_clients: clients, found: Vec::new() };
    for (method, calls) in grouped(sample.iter(), |call| call.method) {
        search.split(method, &mut Vec::new(), calls);
    }
    let found = search.found.into_iter().enumerate();
    let busiest = found.k_smallest_by_key(MAX_ENDPOINTS, |(place, endpoint)| {
        (Reverse((endpoint.is_sign_in, endpoint.calls)), *place)
    });
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for (_, mut endpoint) in busiest.sorted_by_key(|(place, _)| *place) {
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

/// The group of None comes last.
fn grouped<'a, Key: Ord>(
    calls: impl Iterator<Item = &'a Sampled>,
    key: impl Fn(&'a Sampled) -> Option<Key>,
) -> Vec<(Option<Key>, Vec<&'a Sampled>)> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    calls.for_each(|call| groups.entry(key(call)).or_default().push(call));
    groups.into_iter().sorted_by_key(|(key, _)| key.is_none()).collect()
}

struct Search {
    min_calls: usize,
    min_clients: usize,
    found: Vec<Endpoint>,
}

impl Search {
    /// All the calls have this method, and a path that starts so.
    fn split<'a>(
        &mut self,
        method: Option<&str>,
        start: &mut Vec<&'a str>,
        calls: Vec<&'a Sampled>,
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

    fn is_common(&self, calls: &[&Sampled], is_sign_in: bool) -> bool {
        let clients = calls.iter().map(|call| call.client).unique();
        (is_sign_in || calls.len() >= self.min_calls)
            && clients.take(self.min_clients).count() == self.min_clients
    }

    fn add(&mut self, method: Option<&str>, segments: &[&str], calls: &[&Sampled]) {
        let is_sign_in = matches!(method, Some("POST" | BY_NAME))
            && segments.last().is_some_and(|last| SIGN_IN.contains(last));
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok());
        let words = segments.iter().filter(|&&word| word != "api" && !is_version(word));
        let words =
            words.map(|word| if word.starts_with('*') { "any" } else { word }).collect_vec();
        let says_nothing = !words.is_empty() && words.iter().all(|&word| word == "any");
        if says_nothing || !self.is_common(calls, is_sign_in) {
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
            self.found.push(Endpoint { name, pattern, is_sign_in, calls: calls.len() });
        }
    }
}
