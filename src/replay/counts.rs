//! Counts calls and refusals.

use std::ops::AddAssign;

use serde::Serialize;

/// How many calls there were, and how many of them were refused.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CallCounts {
    pub requests: u64,
    pub limited: u64,
    /// These calls were let through, but a limit in shadow would have refused them.
    pub shadow: u64,
}

impl CallCounts {
    /// Returns the calls that were refused, in earnest or in shadow.
    pub fn refusals(&self) -> u64 {
        self.limited + self.shadow
    }
}

impl AddAssign for CallCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.limited += other.limited;
        self.shadow += other.shadow;
    }
}
