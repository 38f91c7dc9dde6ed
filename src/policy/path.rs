//! Request paths, reduced so that two spellings of one path cannot get different limits.

use std::{borrow::Cow, fmt};

use itertools::{Itertools, iproduct};
use percent_encoding::percent_decode_str;
use smallvec::{SmallVec, smallvec};

use super::names::lowercase;

/// One reading of a path: its segments in lower case and with escapes decoded. The query, `;`
/// parameters and empty segments are gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestPath<'a>(SmallVec<[Cow<'a, str>; 8]>);

/// How a server reads a path, in the ways that servers differ.
#[derive(Clone, Copy)]
struct PathDialect {
    /// `\`, `%2F` and `%5C` separate segments, as `%2F` does for nginx and for WSGI apps.
    has_more_separators: bool,
    /// Parameters go before anything else, as in servlet containers, so that `..;` is `..`.
    drops_parameters_first: bool,
    dots: Dots,
}

/// What a server does with `.` and `..`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dots {
    /// It merges doubled slashes and then resolves them, so `/a//../b` is `/b`.
    ResolvedAfterMerging,
    /// It resolves them as RFC 3986 does, so `/a//../b` is `/a/b`.
    ResolvedBeforeMerging,
    /// It routes by them as by any other segment.
    Kept,
}

const USUAL: PathDialect = PathDialect {
    has_more_separators: false,
    drops_parameters_first: true,
    dots: Dots::ResolvedAfterMerging,
};

impl<'a> RequestPath<'a> {
    /// Gives the usual reading, in which dot segments are resolved and an escaped slash stays
    /// inside its segment.
    pub fn new(raw: &'a str) -> Self {
        Self::read(raw, USUAL)
    }

    /// Gives the reading that the most spellings have in common, for counting them together.
    pub fn most_reduced(raw: &'a str) -> Self {
        Self::read(raw, PathDialect { has_more_separators: true, ..USUAL })
    }

    /// Gives each different path that some server would take this for, the usual one first. Weir
    /// cannot know which server is behind the gateway, so a limit must hold for all of them.
    pub fn readings(raw: &'a str) -> SmallVec<[Self; 1]> {
        let path = without_host_and_query(raw);
        if !may_be_read_differently(path) {
            return smallvec![Self::new(raw)];
        }
        // Dialects that differ only in what this path lacks give the same reading.
        let has_dots = [".", "%2e", "%2E"].iter().any(|dot| path.contains(dot));
        let dots = [Dots::ResolvedAfterMerging, Dots::ResolvedBeforeMerging, Dots::Kept];
        let dots = &dots[..if has_dots { dots.len() } else { 1 }];
        let parameters: &[bool] = if path.contains(';') { &[true, false] } else { &[true] };
        let readings = iproduct!(dots, [false, true], parameters).map(
            |(&dots, has_more_separators, &drops_parameters_first)| {
                Self::read(raw, PathDialect { has_more_separators, drops_parameters_first, dots })
            },
        );
        readings.unique().collect()
    }

    fn read(raw: &'a str, dialect: PathDialect) -> Self {
        let mut path = Self(SmallVec::new());
        for written in without_host_and_query(raw).split('/') {
            let name = match written.split_once(';') {
                Some((name, _)) if dialect.drops_parameters_first => name,
                Some((name, _)) if !["", ".", ".."].contains(&&*normalize_segment(name)) => name,
                _ => written,
            };
            let segment = normalize_segment(name);
            if dialect.has_more_separators && segment.contains(['/', '\\']) {
                for part in segment.split(['/', '\\']) {
                    path.push(part.to_owned().into(), dialect.dots);
                }
            } else {
                path.push(segment, dialect.dots);
            }
        }
        path.0.retain(|segment| !segment.is_empty());
        path
    }

    fn push(&mut self, segment: Cow<'a, str>, dots: Dots) {
        match (&*segment, dots) {
            ("", Dots::ResolvedBeforeMerging) => self.0.push(segment),
            ("", _) => {}
            (_, Dots::Kept) => self.0.push(segment),
            (".", _) => {}
            ("..", _) => drop(self.0.pop()),
            _ => self.0.push(segment),
        }
    }

    /// Says whether the path is free of what an app may read in yet another way, such as `..%252f`
    /// or a `#`. Only such a path may be spared a limit.
    pub fn is_plain(raw: &str) -> bool {
        let path = raw.split('?').next().unwrap_or_default();
        let is_dotted = |segment: Cow<'_, str>| segment == "." || segment.contains("..");
        !path.contains('#') && !path.split('/').map(normalize_segment).any(is_dotted)
    }

    pub fn segments(&self) -> &[Cow<'a, str>] {
        &self.0
    }
}

/// Says whether the path has anything that servers disagree on. Nearly all paths do not, and are
/// read once.
fn may_be_read_differently(path: &str) -> bool {
    let is_special_escape = |after_percent: &str| {
        let digits = after_percent.get(..2).unwrap_or_default();
        ["2e", "2f", "5c"].iter().any(|special| digits.eq_ignore_ascii_case(special))
    };
    path.contains([';', '\\'])
        || path.split('/').any(|segment| segment == "." || segment == "..")
        || path.split('%').skip(1).any(is_special_escape)
}

/// A request line may hold a whole URL in place of a path.
fn without_host_and_query(target: &str) -> &str {
    let path = target.split(['?', '#']).next().unwrap_or_default();
    let url = if path.starts_with('/') { None } else { path.split_once("://") };
    url.map_or(path, |(_, rest)| rest.find('/').map_or("", |start| &rest[start..]))
}

/// Decodes a segment's escapes, and puts it in lower case.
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
            "/x/..;/v1/login",
            "/v1/;a/login",
            "https://example.com/v1/login",
        ] {
            assert_eq!(RequestPath::new(raw).to_string(), "/v1/login", "{raw}");
        }
    }

    #[test]
    fn a_path_that_servers_read_differently_has_each_reading() {
        for (raw, expected) in [
            ("/a/b.c;d", &["/a/b.c"][..]),
            ("/a/%62", &["/a/b"]),
            ("/a/..;/b", &["/b", "/a/..;/b", "/a/../b"]),
            ("/a//../b", &["/b", "/a/b", "/a/../b"]),
            ("/a%2Fb", &["/a%2fb", "/a/b"]),
            (r"/a\b", &[r"/a\b", "/a/b"]),
        ] {
            let readings = RequestPath::readings(raw);
            assert_eq!(readings.iter().map(ToString::to_string).collect_vec(), expected);
        }
    }

    #[test]
    fn escapes_that_matter_stay() {
        assert_eq!(RequestPath::new("/v1%2Flogin").to_string(), "/v1%2flogin");
        assert_eq!(RequestPath::new("/v1/%256cogin").to_string(), "/v1/%256cogin");
        assert_eq!(RequestPath::new("/a%3Fb").segments(), ["a?b"]);
    }
}
