//! A pattern on the first line, and a request's path on the rest. The answer is that of an oracle
//! which shares no code with Weir: it rewrites the path's text as each kind of server would, and
//! matches each result in the plainest way. Other spellings of the path get the same answer.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weir::{
    decision::{Attributes, Explanation},
    policy::Domain,
};
use weir_fuzz::{policy, quoted};

fn matches(domain: &Domain, method: &str, path: &str) -> bool {
    let attributes: Attributes = [("method", method), ("path", path)].into_iter().collect();
    !Explanation::new(domain, &attributes, 0).endpoints.is_empty()
}

/// Without escapes, and in lower case.
fn decode(text: &str) -> String {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    while let [first, after @ ..] = rest {
        match (first, after.first().and_then(digit), after.get(1).and_then(digit)) {
            (b'%', Some(high), Some(low)) => {
                bytes.push((high * 16 + low) as u8);
                rest = &after[2..];
            }
            _ => {
                bytes.push(*first);
                rest = after;
            }
        }
    }
    String::from_utf8_lossy(&bytes).to_lowercase()
}

/// A servlet container cuts every parameter off. Other servers see no dot segment in `..;a`.
fn cut_parameters(segment: &str, is_servlet: bool) -> &str {
    let name = &segment[..segment.find(';').unwrap_or(segment.len())];
    let is_special = matches!(&*decode(name), "" | "." | "..");
    if is_special && !is_servlet { segment } else { name }
}

/// Strikes out each `..` with the segment before it, from the left, until none is left.
fn resolve(mut segments: Vec<String>) -> Vec<String> {
    segments.retain(|segment| segment != ".");
    while let Some(place) = segments.iter().position(|segment| segment == "..") {
        segments.drain(place.saturating_sub(1)..=place);
    }
    segments
}

fn merge(mut segments: Vec<String>) -> Vec<String> {
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// The segments that each kind of server routes by.
fn as_servers_see(target: &str) -> Vec<Vec<String>> {
    let path = &target[..target.find(['?', '#']).unwrap_or(target.len())];
    let mut seen = Vec::new();
    for is_servlet in [false, true] {
        let whole: Vec<String> =
            path.split('/').map(|segment| decode(cut_parameters(segment, is_servlet))).collect();
        let split = whole.join("/").replace('\\', "/").split('/').map(String::from).collect();
        for segments in [whole, split] {
            seen.push(resolve(merge(segments.clone())));
            seen.push(merge(resolve(segments.clone())));
            seen.push(merge(segments));
        }
    }
    seen
}

/// Keeps every place in the segment that the part of the pattern so far can reach.
fn fits_segment(mut part: &str, segment: &str) -> bool {
    let mut reached = vec![0];
    loop {
        let (text, rest) = part.split_at(part.find(['*', '{']).unwrap_or(part.len()));
        let text = decode(text);
        reached.retain(|&at| segment[at..].starts_with(&text));
        let Some(first) = reached.first().map(|at| at + text.len()) else { return false };
        if rest.is_empty() {
            return reached.iter().any(|at| at + text.len() == segment.len());
        }
        let is_name = rest.starts_with('{');
        part = if is_name { rest.split_once('}').unwrap().1 } else { &rest[1..] };
        let places = first + usize::from(is_name)..=segment.len();
        reached = places.filter(|&at| segment.is_char_boundary(at)).collect();
    }
}

/// Keeps every place in the path that the pattern so far can reach.
fn matches_plainly(pattern: &str, path: &[String]) -> bool {
    let mut reached = vec![0];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let fits = |at: usize| at < path.len() && fits_segment(part, &path[at]);
        reached = match reached.first() {
            Some(&first) if part == "**" => (first..=path.len()).collect(),
            _ => reached.into_iter().filter(|&at| fits(at)).map(|at| at + 1).collect(),
        };
    }
    reached.contains(&path.len())
}

fuzz_target!(|text: &str| {
    let Some((pattern, path)) = text.split_once('\n') else { return };
    let Some(policy) = policy(&format!("endpoints: {{ e: {} }}", quoted(pattern))) else { return };
    let domain = &policy;
    let (method, pattern) = match pattern.split_whitespace().collect::<Vec<_>>()[..] {
        [pattern] => ("GET", pattern),
        [method, pattern] => (method, pattern),
        _ => panic!("accepted more than a method and a path"),
    };
    let path = format!("/{path}");
    let seen = as_servers_see(&path);
    let expected = seen.iter().any(|segments| matches_plainly(pattern, segments));
    for spelling in [
        path.clone(),
        path.to_ascii_uppercase(),
        format!("{path}/"),
        format!("{path}?a=/b"),
        format!("https://example.com{path}"),
    ] {
        assert_eq!(matches(domain, method, &spelling), expected, "{pattern:?} on {spelling:?}");
    }
    // No detour takes a path that all servers agree on out of its endpoint.
    if expected && seen.iter().all(|other| *other == seen[0]) {
        for detour in ["/x/..", "/x/%2E%2E", "/x/..;", "/;a", "/x%2F.."] {
            let spelling = format!("{detour}{path}");
            assert!(matches(domain, method, &spelling), "{pattern:?} on {spelling:?}");
        }
    }
});
