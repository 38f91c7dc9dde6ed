//! Sizes limits so that they leave the busiest ordinary client some room.

use std::collections::BTreeMap;

use super::{profile::Member, usage::PEAK_WINDOWS};
use crate::{
    limit::{MAX_AMOUNT, Millis, Unit},
    replay::words::number,
};

/// No burst is smaller, so that a quiet log does not give a limit that one page's calls would
/// reach.
const MIN_BURST: u64 = 10;
/// A limit is one of these, in tenths, times a power of ten.
const ROUND_NUMBERS: [u64; 11] = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100];

/// The size of a token bucket.
#[derive(Clone, Copy)]
pub struct BucketSize {
    /// The bucket refills by this many hits a minute.
    pub rate: u64,
    pub burst: u64,
}

impl BucketSize {
    pub fn sentence(&self) -> String {
        format!("{} a minute with bursts to {}", number(self.rate), number(self.burst))
    }
}

/// The limits that are suggested for one tier.
#[derive(Clone, Copy)]
pub struct TierLimits {
    pub minute: BucketSize,
    pub daily: Option<u64>,
}

/// The limits that are suggested, by the name of the tier or endpoint.
#[derive(Default)]
pub struct SizedLimits {
    pub tiers: BTreeMap<String, TierLimits>,
    pub endpoints: BTreeMap<String, BucketSize>,
}

/// Sizes a daily quota, or returns `None` if the log is too short to show a day.
pub fn daily_sentence(quota: u64) -> String {
    format!("{} a day, afresh at midnight UTC", number(quota))
}

/// The settings that turn clients' peaks into limits.
#[derive(Clone, Copy)]
pub struct Sizing {
    /// Peaks are multiplied by this, which is at least 1.
    pub factor: f64,
    /// The time from the log's first call to its last.
    pub span: Millis,
}

impl Sizing {
    /// Sizes a bucket whose rate covers the peak hour, and whose burst covers whatever comes
    /// faster.
    pub fn bucket(&self, members: &[Member]) -> BucketSize {
        let usages = || members.iter().map(|member| &member.usage);
        let minutes = (self.span as f64 / 60_000.0).clamp(1.0, 60.0);
        let rate = round_up(self.with_headroom(usages().map(|usage| usage.peak_hour())) / minutes);
        let backlogs = PEAK_WINDOWS.iter().enumerate().map(|(index, &length)| {
            self.with_headroom(usages().map(|usage| usage.peaks[index]))
                - rate as f64 * length as f64
        });
        let burst = backlogs.fold(self.with_headroom(usages().map(|usage| usage.burst)), f64::max);
        BucketSize { rate, burst: round_up(burst).max(rate).max(MIN_BURST) }
    }

    /// None if the log is too short to show a day.
    pub fn daily(&self, members: &[Member], bucket: BucketSize) -> Option<u64> {
        let quota =
            round_up(self.with_headroom(members.iter().map(|member| member.usage.peak_day)));
        // A day of UTC lies whole within any two days' log.
        (self.span >= 2 * Unit::Day.period().length()).then_some(quota.max(bucket.burst))
    }

    fn with_headroom(&self, peaks: impl Iterator<Item = u64>) -> f64 {
        peaks.max().unwrap_or(0) as f64 * self.factor
    }
}

/// Rounds up to a number that a person would choose.
fn round_up(least: f64) -> u64 {
    let least = (least.ceil() as u64).clamp(1, MAX_AMOUNT);
    let power = 10_u64.pow(least.ilog10());
    let mut round = ROUND_NUMBERS.into_iter().map(|tenths| power * tenths / 10);
    round.find(|&round| round >= least).unwrap_or(least).min(MAX_AMOUNT)
}
