//! Says what a domain's usage history keeps.

use std::fmt;

use itertools::Itertools;

/// The settings under a policy's `history`.
#[derive(Debug, PartialEq)]
pub struct HistorySettings {
    /// Usage is kept apart by the values of these attributes.
    pub by: Vec<HistoryAttribute>,
    /// This many days are kept, today included.
    pub days: u16,
}

#[derive(Debug, PartialEq)]
pub struct HistoryAttribute {
    /// The name is in lower case.
    pub name: Box<str>,
    /// Only the start of each value's hash is kept.
    pub is_secret: bool,
}

impl HistorySettings {
    /// Every export may have these columns, so no attribute or meter can have one of that name.
    pub const COLUMNS: [&str; 5] = ["tenant", "day", "month", "requests", "refusals"];

    pub fn names_attribute(&self, name: &str) -> bool {
        self.by.iter().any(|attribute| *attribute.name == *name)
    }
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { by: Vec::new(), days: 90 }
    }
}

impl fmt::Display for HistorySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { by, days } = self;
        let by = by.iter().map(|attribute| &*attribute.name);
        write!(f, "{days} days by {}", ["tenant"].into_iter().chain(by).format(", "))
    }
}
