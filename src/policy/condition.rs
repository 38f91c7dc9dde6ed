//! What `match` and `except` ask of one attribute.

use std::fmt;

use foldhash::HashSet;
use itertools::Itertools;
use wildmatch::WildMatchPattern;

use super::{Addresses, KeyHash, attribute};

/// A pattern in which `*` stands for any text. `?` is plain text in a value, so the wildcard for
/// one character is a character that no value holds.
pub type Glob = WildMatchPattern<'*', '\u{ffff}'>;

/// The values that one attribute must have, or match.
#[derive(Debug)]
pub struct Condition {
    /// The attribute's name is in lower case.
    pub attribute: Box<str>,
    written: Vec<Box<str>>,
    as_written: ValueSet,
    in_lower_case: ValueSet,
    networks: Addresses,
}

#[derive(Debug)]
struct ValueSet {
    exact: HashSet<Box<str>>,
    globs: Vec<Glob>,
}

impl ValueSet {
    fn new(values: impl Iterator<Item = String>) -> Self {
        let (globs, exact): (Vec<String>, Vec<String>) =
            values.partition(|value| value.contains('*'));
        Self {
            exact: exact.into_iter().map(Into::into).collect(),
            globs: globs.iter().map(|glob| Glob::new(glob)).collect(),
        }
    }

    fn contains(&self, value: &str) -> bool {
        self.exact.contains(value) || self.globs.iter().any(|glob| glob.matches(value))
    }
}

impl Condition {
    pub(super) fn new(attribute: Box<str>, written: Vec<Box<str>>, networks: Addresses) -> Self {
        Self {
            as_written: ValueSet::new(written.iter().map(|value| value.to_string())),
            in_lower_case: ValueSet::new(written.iter().map(|value| value.to_lowercase())),
            attribute,
            written,
            networks,
        }
    }

    /// Says whether the value meets the condition. A value that is `caseless` must be in lower
    /// case.
    pub fn accepts(&self, value: &str, caseless: bool) -> bool {
        let values = if caseless { &self.in_lower_case } else { &self.as_written };
        values.contains(value)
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
