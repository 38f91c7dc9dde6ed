//! Says when a pool shrinks to protect its backend, and how far.

use std::fmt;

use super::{Millis, Period};

/// A part of a whole, in millionths.
pub type Millionths = u32;
pub const WHOLE: Millionths = 1_000_000;

/// The targets of a pool that adapts. It has at least one of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adapt {
    /// The 95th percentile of the responses' durations is to stay within this.
    pub latency: Option<Millis>,
    /// At most this part of the responses are to be errors.
    pub errors: Option<Millionths>,
    /// The pool keeps at least this part of its size.
    pub floor: Millionths,
}

fn percent(part: Millionths) -> f64 {
    f64::from(part) / f64::from(WHOLE / 100)
}

impl fmt::Display for Adapt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = [
            self.latency.map(|it| format!("latency is over {}", Period::Fixed(it).with_count())),
            self.errors.map(|errors| format!("errors are over {}%", percent(errors))),
        ];
        let targets: Vec<String> = targets.into_iter().flatten().collect();
        write!(f, "shrinking as far as {}% while {}", percent(self.floor), targets.join(" or "))
    }
}
