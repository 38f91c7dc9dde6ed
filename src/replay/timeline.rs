//! Calls and refusals over the time that a log spans.

use jiff::Timestamp;
use serde::Serialize;

use super::{log::timestamp, tally::Counts};
use crate::limit::Millis;

const MAX_STEPS: u64 = 180;
const DAY: u64 = 86_400;
/// In seconds. A longer log gets whole days.
const STEPS: [u64; 12] = [1, 5, 15, 60, 300, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200];

#[derive(Clone, Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub step_seconds: u64,
    pub steps: Vec<Counts>,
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
        let steps = vec![Counts::default(); ((last - start) / step + 1) as usize];
        Self { from: timestamp(start), step_seconds, steps, start }
    }

    pub fn at(&mut self, time: Millis) -> &mut Counts {
        &mut self.steps[((time - self.start) / (self.step_seconds * 1000)) as usize]
    }

    pub fn start_of(&self, step: usize) -> Timestamp {
        timestamp(self.start + step as u64 * self.step_seconds * 1000)
    }
}
