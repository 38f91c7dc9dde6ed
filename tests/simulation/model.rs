//! The naive model: a list of every call that a client has made, and what it was told.

use std::fmt;

use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Before,
    During,
    After,
}

#[derive(Clone, Copy, Debug)]
pub struct Made {
    pub at: u64,
    pub phase: Phase,
    pub replica: usize,
    pub is_admitted: bool,
    pub is_degraded: bool,
}

#[derive(Default)]
pub struct Model {
    pub calls: Vec<Made>,
    /// The tokens that were settled, and the estimates that were made of them.
    pub spent: u64,
    pub estimated: u64,
}

impl Model {
    pub fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Made> + Clone {
        self.calls.iter().filter(move |call| call.phase == phase)
    }

    pub fn admitted_in(&self, phase: Phase) -> u64 {
        self.in_phase(phase).filter(|call| call.is_admitted).count() as u64
    }

    pub fn admitted(&self) -> u64 {
        self.calls.iter().filter(|call| call.is_admitted).count() as u64
    }

    /// The most calls that were admitted without Redis in any stretch of this length.
    pub fn most_degraded_within(&self, length: u64) -> u64 {
        let calls = self.calls.iter().filter(|call| call.is_admitted && call.is_degraded);
        let times = calls.map(|call| call.at).sorted().collect_vec();
        let within = |(first, at): (usize, &u64)| {
            times.partition_point(|it| it - at.min(it) < length) - first
        };
        times.iter().enumerate().map(within).max().unwrap_or(0) as u64
    }
}

/// Writes each call as its replica, with `-` for a refusal and `*` for a decision without Redis.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = self.calls.iter().chunk_by(|call| call.phase);
        let describe = |call: &Made| {
            let marks = [(!call.is_admitted, "-"), (call.is_degraded, "*")];
            let marks: String = marks.iter().filter(|(is_set, _)| *is_set).map(|it| it.1).collect();
            format!("{}{marks}", call.replica)
        };
        phases.into_iter().try_for_each(|(phase, calls)| {
            write!(f, "\n{phase:?}: {}", calls.map(describe).join(" "))
        })
    }
}
