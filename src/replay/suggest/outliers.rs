//! Sets apart the few clients that are far above the rest, so that they do not set the limit.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::{profile::Member, usage::UsageStats};
use crate::replay::peaks::percentile;

/// Clients stand out if the quietest of them uses this many times what the next one does.
const GAP: u64 = 3;

/// A figure by which a client can stand out.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    PeakHour,
    Burst,
    PeakDay,
}

impl Measure {
    fn of(self, usage: &UsageStats) -> u64 {
        match self {
            Self::PeakHour => usage.peak_hour(),
            Self::Burst => usage.burst,
            Self::PeakDay => usage.peak_day,
        }
    }

    /// Returns the usage below which a client harms nobody, however little the others use.
    fn harmless(self) -> u64 {
        match self {
            Self::PeakHour => 120,
            Self::Burst => 60,
            Self::PeakDay => 1000,
        }
    }

    /// Returns the time over which the figure is measured, in words.
    pub fn window(self) -> &'static str {
        match self {
            Self::PeakHour => "an hour",
            Self::Burst => "a minute",
            Self::PeakDay => "a day",
        }
    }
}

/// A client that is set apart, and the figure by which it stands out.
pub struct Outlier {
    pub member: Member,
    pub measure: Measure,
    pub peak: u64,
    /// The peak of the busiest client that is not set apart.
    pub others_peak: u64,
}

/// The clients of a tier or an endpoint.
pub struct Cohort {
    pub name: String,
    pub ordinary: Vec<Member>,
    pub outliers: Vec<Outlier>,
}

impl Cohort {
    pub fn new(name: &str, members: Vec<Member>) -> Self {
        Self { name: name.to_owned(), ordinary: members, outliers: Vec::new() }
    }

    /// Moves the clients that stand out to `outliers`, apart from those that `keep` names.
    pub fn without_outliers(mut self, keep: &[String]) -> Self {
        for outlier in take_outliers(&mut self.ordinary) {
            if keep.contains(&outlier.member.client) {
                self.ordinary.push(outlier.member);
            } else {
                self.outliers.push(outlier);
            }
        }
        self
    }
}

/// Takes out at most 5% of the members. A small group may lose a quarter, up to ten members.
fn take_outliers(members: &mut Vec<Member>) -> Vec<Outlier> {
    let max_outliers = (members.len() / 20).max((members.len() / 4).min(10));
    let mut taken = Vec::new();
    for measure in [Measure::PeakHour, Measure::Burst, Measure::PeakDay] {
        members.sort_by_key(|member| Reverse(measure.of(&member.usage)));
        let values = members.iter().map(|member| measure.of(&member.usage)).collect_vec();
        let count = standing_out(&values, max_outliers - taken.len(), measure.harmless());
        taken.extend(members.drain(..count).map(|member| (member, measure)));
    }
    let outliers = taken.into_iter().map(|(member, measure)| Outlier {
        peak: measure.of(&member.usage),
        others_peak: members.iter().map(|other| measure.of(&other.usage)).max().unwrap_or(0),
        member,
        measure,
    });
    outliers.collect()
}

/// Returns how many of the values, which are sorted from the highest down, lie above a gap or
/// beyond any long tail.
fn standing_out(values: &[u64], most: usize, harmless: u64) -> usize {
    let rising = values.iter().rev().copied().collect_vec();
    let [median, p90] = [50, 90].map(|rank| percentile(&rising, rank).max(1) as f64);
    // Usage is spread about log-normally, and this is six deviations out.
    let fence = p90 * (p90 / median).powi(4).max(10.0);
    let is_apart = |&count: &usize| {
        let (least, next) = (values[count - 1], values[count]);
        least >= harmless && (least / GAP >= next || least as f64 > fence && least > next)
    };
    (1..=most).rfind(is_apart).unwrap_or(0)
}
