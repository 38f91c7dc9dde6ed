//! Works out how near clients come to each limit.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::tally::{LimitTally, ReplayTally};
use crate::limit::Notation;

/// How a figure is spread over clients. Each percentile is a value that some client has.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Percentiles {
    pub median: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
}

impl Percentiles {
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        let sorted = values.into_iter().sorted_unstable().collect_vec();
        let [median, p95, p99, max] = [50, 95, 99, 100].map(|rank| percentile(&sorted, rank));
        Self { median, p95, p99, max }
    }
}

/// Returns the percentile by nearest rank, or 0 if there are no values.
pub fn percentile(sorted: &[u64], rank: usize) -> u64 {
    sorted.get((sorted.len() * rank).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}

/// The most that clients asked of one limit at any time.
#[derive(Serialize)]
pub struct Peaks {
    /// The most that the limit lets a client have in use.
    pub size: u64,
    /// This says how the amounts are written, where that is not as they are counted.
    #[serde(skip_serializing_if = "Notation::is_plain")]
    pub notation: Notation,
    pub clients: usize,
    #[serde(flatten)]
    pub spread: Percentiles,
    pub highest: Vec<Peak>,
}

/// The most that one client asked of a limit at any time.
#[derive(Serialize)]
pub struct Peak {
    pub client: String,
    pub peak: u64,
}

/// Returns the peaks in the order of the tally's limits. A shared limit has none, and nor has one
/// that applied to no call.
pub fn of_each_limit(tally: &ReplayTally<'_>, top: usize) -> Vec<Option<Peaks>> {
    let mut peaks = vec![Vec::new(); tally.limits.len()];
    for (name, client) in &tally.clients {
        for demand in &client.limits {
            peaks[demand.limit].push((Reverse(demand.peak), &**name));
        }
    }
    let of_limit = |peaks: &[(Reverse<u64>, &str)], limit: &LimitTally<'_>| {
        let (_, rule) = limit.rule.filter(|(_, rule)| !rule.shared && !peaks.is_empty())?;
        let highest = peaks.iter().k_smallest(top);
        Some(Peaks {
            size: rule.limit.size(),
            notation: rule.options.notation.clone(),
            clients: peaks.len(),
            spread: Percentiles::of(peaks.iter().map(|(peak, _)| peak.0)),
            highest: highest
                .map(|&(peak, name)| Peak { client: name.into(), peak: peak.0 })
                .collect(),
        })
    };
    peaks.iter().zip(&tally.limits).map(|(peaks, limit)| of_limit(peaks, limit)).collect()
}
