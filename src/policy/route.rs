//! One pattern of an endpoint, such as `POST /v1/reports/{report}/export`.

use std::borrow::Cow;

use super::{attribute, path::normalize_segment, problem::Mistake};

const MAX_SEGMENTS: usize = 64;

/// What a pattern has between two slashes.
#[derive(Debug, PartialEq, Eq)]
pub enum Segment {
    Literal(Box<str>),
    /// `*` or `{name}` matches any one segment.
    One(Option<Box<str>>),
    /// `**` matches any number of segments.
    Many,
}

/// A pattern of paths, with the method that it is for if it names one.
#[derive(Debug)]
pub struct Route {
    method: Option<Box<str>>,
    pub(super) segments: Vec<Segment>,
}

/// The name of a `{name}` segment, and the index of the path's segment that it matched.
pub type Capture<'a> = (&'a str, usize);

impl Route {
    pub(super) fn parse(text: &str) -> Result<Self, Mistake> {
        let mistake =
            |cause: &str, suggestion: &str| Mistake::new(format!("`{text}` {cause}"), suggestion);
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] | ["*", path] => (None, path),
            [method, path]
                if method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') =>
            {
                (Some(method.to_ascii_uppercase().into()), path)
            }
            _ => {
                return Err(mistake(
                    "is not one method and one path",
                    "list each apart, like `[GET /a, POST /a]`",
                ));
            }
        };
        if !path.starts_with('/') {
            return Err(mistake(
                "has no path that starts with /",
                "write it like `POST /v1/login` or `/v1/**`",
            ));
        }
        if path.contains(['?', '#', ';']) {
            return Err(mistake(
                "has a query or parameters, and paths are matched without theirs",
                "end it before the ?, # or ;",
            ));
        }
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<Segment> = segments.map(parse_segment).collect::<Result<_, _>>()?;
        if segments.len() > MAX_SEGMENTS {
            return Err(mistake(
                &format!("has more than {MAX_SEGMENTS} segments"),
                "end it with `**`",
            ));
        }
        Ok(Self { method, segments })
    }

    /// Says whether the pattern is for one of these methods. One for GET is for HEAD too.
    pub(super) fn allows<'m>(&self, mut methods: impl Iterator<Item = &'m str>) -> bool {
        self.method.as_deref().is_none_or(|own| {
            methods.any(|method| {
                own.eq_ignore_ascii_case(method)
                    || own == "GET" && method.eq_ignore_ascii_case("HEAD")
            })
        })
    }

    /// Gives the captures if the path matches. Only the latest `**` is ever widened, so the work is
    /// at most the length of the pattern times that of the path.
    pub(super) fn matches(&self, path: &[Cow<'_, str>]) -> Option<Vec<Capture<'_>>> {
        let mut captures = Vec::new();
        let (mut next, mut at) = (0, 0);
        let mut latest_many = None;
        loop {
            match (self.segments.get(next), path.get(at)) {
                (None, None) => return Some(captures),
                (Some(Segment::Many), _) if next + 1 == self.segments.len() => {
                    return Some(captures);
                }
                (Some(Segment::Many), _) => latest_many = Some((next, at, captures.len())),
                (Some(Segment::One(name)), Some(_)) => {
                    captures.extend(name.as_deref().map(|name| (name, at)));
                    at += 1;
                }
                (Some(Segment::Literal(literal)), Some(segment)) if **literal == **segment => {
                    at += 1
                }
                _ => {
                    let (many, from, captured) =
                        latest_many.filter(|&(_, from, _)| from < path.len())?;
                    captures.truncate(captured);
                    (next, at) = (many, from + 1);
                    latest_many = Some((many, at, captured));
                }
            }
            next += 1;
        }
    }
}

fn parse_segment(segment: &str) -> Result<Segment, Mistake> {
    let mistake = |cause: &str, suggestion: &str| {
        Err(Mistake::new(format!("`{segment}` {cause}"), suggestion))
    };
    let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    match (segment, name) {
        ("*", _) => Ok(Segment::One(None)),
        ("**", _) => Ok(Segment::Many),
        (_, Some(name)) if attribute::is_reserved(name) => mistake(
            "would let a caller set that attribute through the path",
            &format!("give it another name, like `{{{name}_id}}`"),
        ),
        (_, Some(name))
            if !name.is_empty()
                && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) =>
        {
            Ok(Segment::One(Some(name.into())))
        }
        _ if segment.contains(['*', '{', '}']) => mistake(
            "has a wildcard in part of a segment",
            "a segment is plain text, `*`, `**` or `{name}`",
        ),
        _ if segment.starts_with(':') => mistake(
            "looks like a parameter",
            &format!("write `{{{}}}`, or %3A for a colon", &segment[1..]),
        ),
        ("." | "..", _) => mistake("never appears in a path once it is normalised", "remove it"),
        _ => Ok(Segment::Literal(normalize_segment(segment).into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::RequestPath;

    fn captures(pattern: &str, path: &str) -> Option<String> {
        let (route, path) = (Route::parse(pattern).unwrap(), RequestPath::new(path));
        let found = route.matches(path.segments())?;
        Some(itertools::join(
            found.iter().map(|(name, at)| format!("{name}={}", path.segments()[*at])),
            " ",
        ))
    }

    #[test]
    fn wildcards_match_whole_segments() {
        for (pattern, path, expected) in [
            ("/", "/", Some("")),
            ("/", "/a", None),
            ("/**", "/", Some("")),
            ("/a/*", "/a", None),
            ("/a/*", "/a/b/c", None),
            ("/a/**", "/a", Some("")),
            ("/A/{id}/c", "/a/B/c", Some("id=b")),
            ("/**/{id}/edit", "/x/edit/y/edit", Some("id=y")),
            ("/**/admin/**/{last}", "/a/admin/b/c", Some("last=c")),
            ("/**/admin/**/{last}", "/a/admin", None),
        ] {
            assert_eq!(captures(pattern, path).as_deref(), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn many_wildcards_on_a_long_path_finish() {
        assert_eq!(captures(&format!("{}/b", "/**/a".repeat(30)), &"/a".repeat(20_000)), None);
    }
}
