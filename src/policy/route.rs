//! One pattern of an endpoint, such as `POST /v1/reports/{report}/export`.

use std::{borrow::Cow, ops::Range};

use super::{problem::Mistake, segment::Segment};

const MAX_SEGMENTS: usize = 64;

/// A pattern of paths, with the method that it is for if it names one.
#[derive(Debug)]
pub struct Route {
    method: Option<Box<str>>,
    pub(super) segments: Vec<Segment>,
}

/// What a `{name}` has matched: this part of the path's segment with this index.
pub struct Capture<'a> {
    pub name: &'a str,
    segment: usize,
    part: Range<usize>,
}

impl Capture<'_> {
    /// Takes the value from the path that was matched.
    pub fn value<'p>(&self, path: &[Cow<'p, str>]) -> Cow<'p, str> {
        match &path[self.segment] {
            Cow::Borrowed(segment) => Cow::Borrowed(&segment[self.part.clone()]),
            Cow::Owned(segment) => Cow::Owned(segment[self.part.clone()].to_owned()),
        }
    }
}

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
        let segments: Vec<Segment> = segments.map(Segment::parse).collect::<Result<_, _>>()?;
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
            let capture = |name, part| captures.push(Capture { name, segment: at, part });
            match (self.segments.get(next), path.get(at)) {
                (None, None) => return Some(captures),
                (Some(Segment::Many), _) if next + 1 == self.segments.len() => {
                    return Some(captures);
                }
                (Some(Segment::Many), _) => latest_many = Some((next, at, captures.len())),
                (Some(Segment::One(template)), Some(segment))
                    if template.matches(segment, capture).is_some() =>
                {
                    at += 1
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::RequestPath;

    fn captures(pattern: &str, path: &str) -> Option<String> {
        let (route, path) = (Route::parse(pattern).unwrap(), RequestPath::new(path));
        let found = route.matches(path.segments())?;
        Some(itertools::join(
            found.iter().map(|it| format!("{}={}", it.name, it.value(path.segments()))),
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
    fn wildcards_match_parts_of_a_segment() {
        for (pattern, path, expected) in [
            ("/login.*", "/Login.JSON", Some("")),
            ("/login.*", "/login", None),
            ("/login*", "/login", Some("")),
            ("/login.*", "/login.a/b", None),
            ("/a*a", "/a", None),
            ("/a%2A*", "/ab", None),
            ("/{model}:generate", "/Large-2%3Agenerate", Some("model=large-2")),
            ("/{model}:generate", "/a:b:generate", Some("model=a:b")),
            ("/{model}:generate", "/:generate", None),
            ("/{file}.{type}", "/a.tar.gz", Some("type=gz file=a.tar")),
            ("/{file}.{type}", "/a.é.", Some("type=é. file=a")),
            ("/v{version}", "/v", None),
            ("/**/{a}-{b}.x/end", "/-1.x/2-3.x/end", Some("b=3 a=2")),
        ] {
            assert_eq!(captures(pattern, path).as_deref(), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn many_wildcards_on_a_long_path_finish() {
        assert_eq!(captures(&format!("{}/b", "/**/a".repeat(30)), &"/a".repeat(20_000)), None);
        let segment = format!("/{}", "a".repeat(100_000));
        assert_eq!(captures(&format!("/b{}", "*a".repeat(30)), &segment), None);
    }
}
