//! Limits that leave the busiest ordinary client some room.

use super::{profile::Member, usage::STRETCHES};
use crate::{
    limit::{MAX_AMOUNT, Millis, Unit},
    replay::report::number,
};

/// So that a quiet log does not give a limit that one page's calls would reach.
const MIN_BURST: u64 = 10;
/// In tenths.
const ROUND_NUMBERS: [u64; 11] = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100];

#[derive(Clone, Copy)]
pub struct Bucket {
    /// A minute.
    pub rate: u64,
    pub burst: u64,
}

impl Bucket {
    pub fn sentence(&self) -> String {
        format!("{} a minute with bursts to {}", number(self.rate), number(self.burst))
    }
}

#[derive(Clone, Copy)]
pub struct Sizing {
    /// Above 1.
    pub factor: f64,
    /// The log's.
    pub span: Millis,
}

impl Sizing {
    /// The rate covers the peak hour, and the burst whatever comes faster than the rate.
    pub fn bucket(&self, members: &[Member]) -> Bucket {
        let usages = || members.iter().map(|member| &member.usage);
        let minutes = (self.span as f64 / 60_000.0).clamp(1.0, 60.0);
        let rate = round_up(self.with_room(usages().map(|it| it.peak_hour())) / minutes);
        let backlogs = STRETCHES.iter().enumerate().map(|(place, &length)| {
            self.with_room(usages().map(|it| it.peaks[place])) - rate as f64 * length as f64
        });
        let burst = backlogs.fold(self.with_room(usages().map(|it| it.burst)), f64::max);
        Bucket { rate, burst: round_up(burst).max(rate).max(MIN_BURST) }
    }

    /// None if the log is too short to show a day.
    pub fn daily(&self, members: &[Member], bucket: Bucket) -> Option<u64> {
        let quota = round_up(self.with_room(members.iter().map(|it| it.usage.peak_day)));
        // A day of UTC lies whole within any two days' log.
        (self.span >= 2 * Unit::Day.period().length()).then_some(quota.max(bucket.burst))
    }

    fn with_room(&self, peaks: impl Iterator<Item = u64>) -> f64 {
        peaks.max().unwrap_or(0) as f64 * self.factor
    }
}

/// To a number that a person would choose.
fn round_up(least: f64) -> u64 {
    let least = (least.ceil() as u64).clamp(1, MAX_AMOUNT);
    let power = 10_u64.pow(least.ilog10());
    let mut round = ROUND_NUMBERS.into_iter().map(|tenths| power * tenths / 10);
    round.find(|&round| round >= least).unwrap_or(least).min(MAX_AMOUNT)
}
