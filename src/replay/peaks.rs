//! How near clients come to each limit.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::tally::{LimitTally, Tally};

/// How a figure is spread over clients. Each is one that some client has.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Spread {
    pub median: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        let sorted = values.into_iter().sorted_unstable().collect_vec();
        let [median, p95, p99, max] = [50, 95, 99, 100].map(|rank| percentile(&sorted, rank));
        Self { median, p95, p99, max }
    }
}

/// By nearest rank. 0 of nothing.
pub fn percentile(sorted: &[u64], rank: usize) -> u64 {
    sorted.get((sorted.len() * rank).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}

#[derive(Serialize)]
pub struct Peaks {
    /// The most that the limit lets a client have in use.
    pub size: u64,
    pub clients: usize,
    #[serde(flatten)]
    pub spread: Spread,
    pub highest: Vec<Peak>,
}

#[derive(Serialize)]
pub struct Peak {
    pub client: String,
    pub peak: u64,
}

/// At the places of the tally's limits. None for a shared limit, and for one that no call met.
pub fn of_each_limit(tally: &Tally<'_>, top: usize) -> Vec<Option<Peaks>> {
    let mut peaks = vec![Vec::new(); tally.limits.len()];
    for (name, client) in &tally.clients {
        for demand in &client.limits {
            peaks[demand.limit].push((Reverse(demand.peak), &**name));
        }
    }
    let of_limit = |(peaks, limit): (Vec<(Reverse<u64>, &str)>, &LimitTally<'_>)| {
        let (_, rule) = limit.rule.filter(|(_, rule)| !rule.shared && !peaks.is_empty())?;
        let highest = peaks.iter().k_smallest(top);
        Some(Peaks {
            size: rule.limit.size(),
            clients: peaks.len(),
            spread: Spread::of(peaks.iter().map(|(peak, _)| peak.0)),
            highest: highest
                .map(|&(peak, name)| Peak { client: name.into(), peak: peak.0 })
                .collect(),
        })
    };
    peaks.into_iter().zip(&tally.limits).map(of_limit).collect()
}
