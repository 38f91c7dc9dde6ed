//! Counts calls and refusals over the time that a log spans.

use jiff::Timestamp;
use serde::Serialize;

use super::{counts::CallCounts, log::timestamp, words::minute};
use crate::limit::Millis;

const MAX_STEPS: u64 = 180;
const DAY: u64 = 86_400;
/// The lengths that a step may have, in seconds. A log that is too long for them gets whole days.
const STEPS: [u64; 12] = [1, 5, 15, 60, 300, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200];

/// The counts of a log's calls, in steps of equal length that start at round times.
#[derive(Clone, Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub step_seconds: u64,
    pub steps: Vec<CallCounts>,
    #[serde(skip)]
    start: Millis,
}

impl Timeline {
    pub fn new(first: Millis, last: Millis) -> Self {
        let least = ((last - first) / 1000).div_ceil(MAX_STEPS);
        let step_seconds =
            STEPS.into_iter().find(|&step| step >= least).unwrap_or(least.next_multiple_of(DAY));
        let step = step_seconds * 1000;
        let start = first - first % step;
        let steps = vec![CallCounts::default(); ((last - start) / step + 1) as usize];
        Self { from: timestamp(start), step_seconds, steps, start }
    }

    /// Returns the counts of the step in which this time lies.
    pub fn at(&mut self, time: Millis) -> &mut CallCounts {
        &mut self.steps[((time - self.start) / (self.step_seconds * 1000)) as usize]
    }

    pub fn start_of(&self, step: usize) -> Timestamp {
        timestamp(self.start + step as u64 * self.step_seconds * 1000)
    }

    /// Writes when a step starts, with seconds only if steps are shorter than a minute.
    pub fn label(&self, step: usize) -> String {
        let start = self.start_of(step);
        let has_seconds = self.step_seconds < 60;
        if has_seconds { start.strftime("%Y-%m-%d %H:%M:%S").to_string() } else { minute(start) }
    }
}
