//! What this replica has decided and not yet told the others of, in bounded room.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{ScoreTable, Scores, samples::Samples};

/// For each domain and list.
const MAX_WAITING_ROWS: usize = 4_096;
/// The rest wait and add up, so that a slow and steady client shows in a flood of others.
const ROWS_PER_REPORT: usize = 200;
const DOMAINS_PER_REPORT: usize = 50;

#[derive(Clone, Copy)]
pub enum Verdict {
    Allowed,
    Limited,
    /// Allowed, but a limit in shadow would have refused it.
    Shadow,
}

impl Verdict {
    pub const NAMES: [&str; 3] = ["allowed", "limited", "shadow"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum List {
    /// Refused calls
    #[default]
    Refused,
    /// Calls that a limit in shadow would refuse
    Shadow,
    /// The highest percentage that was used of a limit, from 80 up
    Near,
}

/// None below 80.
pub fn near_percent(used: u64, size: u64) -> Option<u64> {
    // Amounts are at most 2^53, so neither product overflows.
    (size > 0 && used * 5 >= size * 4).then(|| used * 100 / size)
}

const LISTS: [List; 3] = [List::Refused, List::Shadow, List::Near];

pub struct DomainActivity {
    /// By verdict.
    totals: [AtomicU64; 3],
    /// Each row is named by its client, endpoint and limit, as a JSON list.
    lists: [Mutex<ScoreTable<String>>; LISTS.len()],
    reported: Mutex<Option<Instant>>,
}

impl Default for DomainActivity {
    fn default() -> Self {
        let lists = LISTS.map(|_| Mutex::new(ScoreTable::new(MAX_WAITING_ROWS)));
        Self { totals: Default::default(), lists, reported: Mutex::default() }
    }
}

impl DomainActivity {
    pub fn decided(&self, verdict: Verdict) {
        self.totals[verdict as usize].fetch_add(1, Relaxed);
    }

    pub fn add(&self, list: List, client: &str, endpoint: Option<&str>, limit: &str, value: u64) {
        let row = serde_json::to_string(&(client, endpoint, limit)).expect("text can be JSON");
        self.lists[list as usize].lock().add(row, value, list == List::Near);
    }

    fn has_news(&self) -> bool {
        self.totals.iter().any(|total| total.load(Relaxed) > 0)
            || self.lists.iter().any(|rows| !rows.lock().is_empty())
    }

    fn take(&self, list: List) -> Scores {
        self.lists[list as usize].lock().take_highest(ROWS_PER_REPORT)
    }
}

pub struct Report {
    pub domain: Arc<str>,
    /// Allowed, limited and shadow.
    pub totals: [u64; 3],
    pub lists: [(List, Scores); LISTS.len()],
}

#[derive(Default)]
pub struct Activity {
    domains: Mutex<HashMap<Arc<str>, Arc<DomainActivity>>>,
    pub refusals: Samples,
    pub tiers: Samples,
    /// When a report last held a decision.
    last_decision: Mutex<Option<Instant>>,
}

impl Activity {
    pub fn of(&self, domain: &Arc<str>) -> Arc<DomainActivity> {
        Arc::clone(self.domains.lock().entry(Arc::clone(domain)).or_default())
    }

    /// How long ago this replica last decided a call, to within a second or two.
    pub fn idle_for(&self) -> Option<Duration> {
        let is_busy = self.domains.lock().values().any(|activity| activity.has_news());
        if is_busy {
            Some(Duration::ZERO)
        } else {
            self.last_decision.lock().map(|it| it.elapsed())
        }
    }

    /// Of the domains that have waited longest.
    pub fn take_reports(&self) -> Vec<Report> {
        let mut domains = self.domains.lock();
        domains.retain(|_, activity| Arc::strong_count(activity) > 1 || activity.has_news());
        let due = domains.iter().filter(|(_, activity)| activity.has_news());
        let due =
            due.k_smallest_by_key(DOMAINS_PER_REPORT, |(_, activity)| *activity.reported.lock());
        let report = |(domain, activity): (&Arc<str>, &Arc<DomainActivity>)| {
            *activity.reported.lock() = Some(Instant::now());
            *self.last_decision.lock() = Some(Instant::now());
            Report {
                domain: Arc::clone(domain),
                totals: activity.totals.each_ref().map(|total| total.swap(0, Relaxed)),
                lists: LISTS.map(|list| (list, activity.take(list))),
            }
        };
        due.map(report).collect()
    }
}
