//! Request paths, reduced so that two spellings of one path cannot get different limits.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::names::lowercase;

/// Segments in lower case and with escapes decoded. The query, `;` parameters, empty segments
/// and dot segments are gone. An escaped slash stays inside its segment.
#[derive(Debug, PartialEq, Eq)]
pub struct RequestPath<'a>(SmallVec<[Cow<'a, str>; 8]>);

impl<'a> RequestPath<'a> {
    pub fn new(raw: &'a str) -> Self {
        let path = raw.split(['?', '#']).next().unwrap_or_default();
        let mut segments = SmallVec::new();
        for raw in path.split('/') {
            let segment = normalize_segment(raw);
            match &*segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                // Servlet containers route `/login;a=b` as `/login`.
                _ => segments.push(match raw.split_once(';') {
                    Some((name, _)) if !name.is_empty() => normalize_segment(name),
                    _ => segment,
                }),
            }
        }
        Self(segments)
    }

    /// Whether every app takes it for the path that we do. Not all resolve dot segments, and some
    /// find them where we see none, as in `..;` or `..%2f`.
    pub fn is_plain(raw: &str) -> bool {
        let path = raw.split('?').next().unwrap_or_default();
        let is_dotted = |segment: Cow<'_, str>| segment == "." || segment.contains("..");
        !path.contains('#') && !path.split('/').map(normalize_segment).any(is_dotted)
    }

    pub fn segments(&self) -> &[Cow<'a, str>] {
        &self.0
    }
}

pub(super) fn normalize_segment(segment: &str) -> Cow<'_, str> {
    if segment.contains('%') {
        percent_decode_str(segment).decode_utf8_lossy().to_lowercase().into()
    } else {
        lowercase(segment)
    }
}

impl fmt::Display for RequestPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("/");
        }
        let escape = |segment: &str| segment.replace('%', "%25").replace('/', "%2f");
        self.0.iter().try_for_each(|segment| write!(f, "/{}", escape(segment)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_agree() {
        for raw in [
            "/v1/login",
            "/V1/Login/",
            "//v1///login",
            "/v1/./x/../login?next=/a",
            "/v1/%6Cogin#top",
            "/../v1/x/%2e%2E/login",
            "v1/login",
            "/v1;a/login;jsessionid=1",
        ] {
            assert_eq!(RequestPath::new(raw).to_string(), "/v1/login", "{raw}");
        }
    }

    #[test]
    fn escapes_that_matter_stay() {
        assert_eq!(RequestPath::new("/v1%2Flogin").to_string(), "/v1%2flogin");
        assert_eq!(RequestPath::new("/v1/%256cogin").to_string(), "/v1/%256cogin");
        assert_eq!(RequestPath::new("/a%3Fb").segments(), ["a?b"]);
    }
}
