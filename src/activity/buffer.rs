//! Counts this replica's decisions in bounded memory, until they are written to the store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    ScoreTable, Scores, refusals::RefusalRecorder, samples::Samples, used_values::UsedValues,
};
use crate::per_worker::{Counts, PerWorker};

/// Each worker holds this many rows of each list of each domain.
const MAX_WAITING_ROWS: usize = 4_096;
/// A report takes this many of a list's highest rows. The rest wait and add up, so that a slow and
/// steady client shows in a flood of others.
const ROWS_PER_REPORT: usize = 200;
const DOMAINS_PER_REPORT: usize = 50;

/// How a call was decided.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Allowed,
    Limited,
    /// The call was allowed, but a limit in shadow would have refused it.
    Shadow,
}

impl Verdict {
    pub const NAMES: [&str; 3] = ["allowed", "limited", "shadow"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// One of the lists of top clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum TopList {
    /// Refused calls
    #[default]
    Refused,
    /// Calls that a limit in shadow would refuse
    Shadow,
    /// The highest percentage that was used of a limit, from 80 up
    Near,
}

/// Gives the percentage of a limit that is used, if that is 80 or more.
pub fn near_percent(used: u64, size: u64) -> Option<u64> {
    // Amounts are at most 2^53, so neither product overflows.
    (size > 0 && used * 5 >= size * 4).then(|| used * 100 / size)
}

const LISTS: [TopList; 3] = [TopList::Refused, TopList::Shadow, TopList::Near];

/// What has been decided in one domain since its last report.
#[derive(Default)]
pub struct DomainActivity {
    /// These count the calls of each verdict.
    totals: Counts<3>,
    lists: [PerWorker<Mutex<ScoreTable<Row>>>; LISTS.len()],
    reported: Mutex<Option<Instant>>,
}

/// A row of a list is named by its client, endpoint and limit. The store has that as a JSON list.
type Row = (CompactString, Option<CompactString>, CompactString);

impl DomainActivity {
    pub fn decided(&self, verdict: Verdict) {
        self.totals.add(verdict as usize, 1);
    }

    /// Adds to a row of a list. The list of near limits keeps the highest value, and the others a
    /// sum.
    pub fn add(
        &self,
        list: TopList,
        client: &str,
        endpoint: Option<&str>,
        limit: &str,
        value: u64,
    ) {
        let rows = self.lists[list as usize].own(|| Mutex::new(ScoreTable::new(MAX_WAITING_ROWS)));
        let row = (client.into(), endpoint.map(Into::into), limit.into());
        rows.lock().add(row, value, list == TopList::Near);
    }

    fn has_news(&self) -> bool {
        self.totals.read() != [0; 3]
            || self.lists.iter().flat_map(PerWorker::all).any(|rows| !rows.lock().is_empty())
    }

    /// Takes each worker's highest rows. A row may thus come more than once.
    fn take(&self, list: TopList) -> Scores {
        let workers = self.lists[list as usize].all();
        let rows = workers.flat_map(|rows| rows.lock().take_highest(ROWS_PER_REPORT));
        rows.map(|(row, score)| (serde_json::to_string(&row).expect("text can be JSON"), score))
            .collect()
    }
}

/// What is taken from one domain's activity to be written to the store.
pub struct ActivityReport {
    pub domain: Arc<str>,
    /// These count the calls of each verdict.
    pub totals: [u64; 3],
    pub lists: [(TopList, Scores); LISTS.len()],
}

/// What this replica has decided in all domains and not yet written to the store.
#[derive(Default)]
pub struct Activity {
    domains: Mutex<HashMap<Arc<str>, Arc<DomainActivity>>>,
    pub refusals: Samples,
    pub tiers: Samples,
    pub refusal_recorder: RefusalRecorder,
    pub values: UsedValues,
    /// This is when a report last held a decision.
    last_decision: Mutex<Option<Instant>>,
}

impl Activity {
    /// Gives a domain's part of the activity, and makes it if there is none.
    pub fn of(&self, domain: &Arc<str>) -> Arc<DomainActivity> {
        Arc::clone(self.domains.lock().entry(Arc::clone(domain)).or_default())
    }

    /// Says how long ago this replica last decided a call, to within a second or two.
    pub fn idle_for(&self) -> Option<Duration> {
        let is_busy = self.domains.lock().values().any(|activity| activity.has_news());
        if is_busy {
            Some(Duration::ZERO)
        } else {
            self.last_decision.lock().map(|it| it.elapsed())
        }
    }

    /// Takes a report from each of the domains that have waited longest.
    pub fn take_reports(&self) -> Vec<ActivityReport> {
        let mut domains = self.domains.lock();
        domains.retain(|_, activity| Arc::strong_count(activity) > 1 || activity.has_news());
        let due = domains.iter().filter(|(_, activity)| activity.has_news());
        let due =
            due.k_smallest_by_key(DOMAINS_PER_REPORT, |(_, activity)| *activity.reported.lock());
        let report = |(domain, activity): (&Arc<str>, &Arc<DomainActivity>)| {
            *activity.reported.lock() = Some(Instant::now());
            *self.last_decision.lock() = Some(Instant::now());
            ActivityReport {
                domain: Arc::clone(domain),
                totals: activity.totals.take(),
                lists: LISTS.map(|list| (list, activity.take(list))),
            }
        };
        due.map(report).collect()
    }
}
