//! What `match` and `except` ask of one attribute.

use std::fmt;

use foldhash::HashSet;
use itertools::Itertools;
use wildmatch::WildMatchPattern;

use super::{Addresses, KeyHash, attribute};

/// `?` is plain text in a value, so the one-character wildcard is a character that none holds.
pub type Glob = WildMatchPattern<'*', '\u{ffff}'>;

#[derive(Debug)]
pub struct Condition {
    /// In lower case.
    pub attribute: Box<str>,
    written: Vec<Box<str>>,
    as_written: Values,
    in_lower_case: Values,
    networks: Addresses,
}

#[derive(Debug)]
struct Values {
    exact: HashSet<Box<str>>,
    globs: Vec<Glob>,
}

impl Values {
    fn new(values: impl Iterator<Item = String>) -> Self {
        let (globs, exact): (Vec<String>, Vec<String>) =
            values.partition(|value| value.contains('*'));
        Self {
            exact: exact.into_iter().map(Into::into).collect(),
            globs: globs.iter().map(|glob| Glob::new(glob)).collect(),
        }
    }

    fn hold(&self, value: &str) -> bool {
        self.exact.contains(value) || self.globs.iter().any(|glob| glob.matches(value))
    }
}

impl Condition {
    pub(super) fn new(attribute: Box<str>, written: Vec<Box<str>>, networks: Addresses) -> Self {
        Self {
            as_written: Values::new(written.iter().map(|value| value.to_string())),
            in_lower_case: Values::new(written.iter().map(|value| value.to_lowercase())),
            attribute,
            written,
            networks,
        }
    }

    /// A value that is `caseless` comes in lower case.
    pub fn accepts(&self, value: &str, caseless: bool) -> bool {
        let values = if caseless { &self.in_lower_case } else { &self.as_written };
        values.hold(value)
            || match &*self.attribute {
                attribute::REMOTE_ADDRESS => {
                    value.parse().is_ok_and(|address| self.networks.contains(address))
                }
                attribute::API_KEY => {
                    self.in_lower_case.exact.contains(&*KeyHash::of(value.as_bytes()).to_string())
                }
                _ => false,
            }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        (&self.attribute, &self.written) == (&other.attribute, &other.written)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if attribute::is_secret(&self.attribute) {
            write!(f, "{} is one of {} secret values", self.attribute, self.written.len())
        } else {
            write!(f, "{} is {}", self.attribute, self.written.iter().join(" or "))
        }
    }
}
