//! A pattern on the first line, and a request's path on the rest. The answer is that of a plain
//! matcher, and the same for other spellings of the path.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weir::{
    decision::{Attributes, Explanation},
    policy::{Domain, RequestPath},
};
use weir_fuzz::{policy, quoted};

fn matches(domain: &Domain, method: &str, path: &str) -> bool {
    let attributes: Attributes = [("method", method), ("path", path)].into_iter().collect();
    !Explanation::new(domain, &attributes).endpoints.is_empty()
}

/// Keeps every place in the path that the pattern so far can reach.
fn matches_plainly(pattern: &str, path: &str) -> bool {
    let path = RequestPath::new(path);
    let path = path.segments();
    let mut reached = vec![0];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let literal = RequestPath::new(part);
        let fits = |at: usize| {
            at < path.len()
                && (part == "*" || part.starts_with('{') || literal.segments() == &path[at..=at])
        };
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
    let domain = &policy.domains()[0];
    let (method, pattern) = match pattern.split_whitespace().collect::<Vec<_>>()[..] {
        [pattern] => ("GET", pattern),
        [method, pattern] => (method, pattern),
        _ => panic!("accepted more than a method and a path"),
    };
    let path = format!("/{path}");
    let expected = matches_plainly(pattern, &path);
    for spelling in [
        path.clone(),
        path.to_ascii_uppercase(),
        path.replace('/', "//"),
        format!("/x/..{path}"),
        format!("{path}/"),
        format!("{path}?a=/b"),
    ] {
        assert_eq!(matches(domain, method, &spelling), expected, "{pattern:?} on {spelling:?}");
    }
});
