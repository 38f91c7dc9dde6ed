//! Counts the hits of each rule and, in bounded room, of each value that a rule reports apart.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Instant,
};

use foldhash::HashSet;
use itertools::Itertools;
use parking_lot::Mutex;
use regex_lite::{Captures, Regex};

use crate::{per_worker::Counts, telemetry::NameTable};

/// The counts that envoyproxy/ratelimit keeps for each name.
pub const KINDS: [&str; 6] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "shadow_mode",
    "total_negative_hits",
];

type HitCounts = [u64; KINDS.len()];

const DEFAULT_NEAR_RATIO: f32 = 0.8;

/// A longer name with values is counted under its rule's.
const MAX_NAME_BYTES: usize = 1024;

/// What became of one descriptor's hits.
pub struct HitsOutcome {
    pub hits: u64,
    pub refunded: bool,
    /// What the counter would show if the hits were charged.
    pub with_hits: u64,
    pub size: u64,
    pub near_ratio: Option<f32>,
    pub exceeded: bool,
    pub in_shadow: bool,
}

/// One count for each of the [`KINDS`].
#[derive(Debug, Default)]
pub struct Hits(Counts<{ KINDS.len() }>);

impl Hits {
    pub fn count(&self, outcome: &HitsOutcome) {
        let &HitsOutcome { hits, with_hits, size, exceeded, .. } = outcome;
        let above = |level: u64| with_hits.saturating_sub(level).min(hits);
        let near = size as f32 * outcome.near_ratio.unwrap_or(DEFAULT_NEAR_RATIO);
        let over = if exceeded { above(size) } else { 0 };
        let amounts = if outcome.refunded {
            [0, 0, 0, 0, 0, hits]
        } else {
            let within = if exceeded { 0 } else { hits };
            let shadowed = if outcome.in_shadow { over } else { 0 };
            [hits, within, above(near as u64).saturating_sub(over), over, shadowed, 0]
        };
        for (kind, amount) in amounts.into_iter().enumerate().filter(|&(_, amount)| amount > 0) {
            self.0.add(kind, amount.min(u32::MAX.into()));
        }
    }

    fn read(&self) -> HitCounts {
        self.0.read()
    }
}

/// The hits of all domains.
pub struct HitsTable {
    table: Mutex<HitsByName>,
}

struct HitsByName {
    /// Each name is a domain and a path, with dots between the parts.
    rows: NameTable<Arc<Hits>>,
    /// What dropped rows had counted, for each group that still has rows, so that no sum falls.
    retired: BTreeMap<String, HitCounts>,
}

impl HitsTable {
    pub(super) fn new(max_with_values: usize) -> Self {
        let rows = NameTable::new(max_with_values);
        Self { table: Mutex::new(HitsByName { rows, retired: BTreeMap::new() }) }
    }

    /// Gives a rule's hits, which stay in the table while the handle is held. The policy bounds how
    /// many there are.
    pub fn of_rule(&self, domain: &str, path: &str) -> Arc<Hits> {
        let name = format!("{domain}.{path}");
        Arc::clone(self.table.lock().rows.get_trusted(name, |_| Arc::default()))
    }

    /// Gives the hits of a name that holds a call's values, or None if there is no room for it.
    pub fn of_values(&self, domain: &str, path: &str) -> Option<Arc<Hits>> {
        let name = [domain, path].join(".");
        if name.len() > MAX_NAME_BYTES {
            return None;
        }
        self.table.lock().rows.get(name, |_| Arc::default()).cloned()
    }

    /// Gives the counts under the names that statsd gets.
    pub(super) fn read(&self) -> Vec<(String, HitCounts)> {
        self.read_at(Instant::now()).0
    }

    /// Sums the counts by domain and the first two levels of a path, which is all that labels hold.
    pub(super) fn read_groups(&self, now: Instant) -> BTreeMap<String, HitCounts> {
        let (rows, mut groups) = self.read_at(now);
        rows.into_iter().for_each(|(name, counts)| add_to_group(&mut groups, &name, counts));
        groups
    }

    /// Retires the rows that have been idle. Returns the other rows, and the sums of the retired
    /// ones.
    fn read_at(&self, now: Instant) -> (Vec<(String, HitCounts)>, BTreeMap<String, HitCounts>) {
        let mut table = self.table.lock();
        table.retire_idle_rows(now);
        let rows = table.rows.iter().map(|(name, hits)| (name.to_owned(), hits.read()));
        let (rows, retired) = (rows.collect_vec(), table.retired.clone());
        drop(table);
        (rows.into_iter().map(|(name, counts)| (sanitized(&name), counts)).collect(), retired)
    }
}

/// Gives the part of a name that Prometheus's labels hold.
fn group(name: &str) -> String {
    name.split('.').take(3).join(".")
}

fn add_to_group(groups: &mut BTreeMap<String, HitCounts>, name: &str, counts: HitCounts) {
    let sums = groups.entry(group(name)).or_default();
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

impl HitsByName {
    fn retire_idle_rows(&mut self, now: Instant) {
        let idle = self.rows.take_idle(now, |hits| Arc::strong_count(hits) > 1);
        for (name, hits) in &idle {
            add_to_group(&mut self.retired, &sanitized(name), hits.read());
        }
        if !idle.is_empty() {
            let live: HashSet<_> =
                self.rows.iter().map(|(name, _)| group(&sanitized(name))).collect();
            self.retired.retain(|group, _| live.contains(group));
        }
    }
}

/// Puts `_` in place of what would end a statsd name, and of the dots of an IPv4 address.
fn sanitized(name: &str) -> String {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\d{1,3}(\.\d{1,3}){3}").expect("the pattern is valid"));
    let name = name.replace(|letter: char| ":|".contains(letter) || letter.is_control(), "_");
    ADDRESS.replace_all(&name, |found: &Captures| found[0].replace('.', "_")).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::MAX_IDLE;

    #[test]
    fn a_sum_does_not_fall_when_one_of_its_names_is_dropped() {
        let table = HitsTable::new(10);
        let [busy, idle, lone] =
            ["a.b.busy", "a.b.idle", "lone"].map(|path| table.of_values("api", path).unwrap());
        for hits in [Arc::clone(&busy), idle, lone] {
            hits.0.add(0, 5);
        }
        let groups = table.read_groups(Instant::now() + MAX_IDLE);
        assert_eq!(groups.into_iter().collect_vec(), [("api.a.b".into(), [10, 0, 0, 0, 0, 0])]);
        assert_eq!(table.read().len(), 1);
    }
}
