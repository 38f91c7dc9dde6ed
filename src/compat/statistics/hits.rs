//! Hits by rule, and in bounded room by value.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use parking_lot::Mutex;
use regex_lite::{Captures, Regex};

pub const KINDS: [&str; 6] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "shadow_mode",
    "total_negative_hits",
];

type Counts = [u64; KINDS.len()];

const DEFAULT_NEAR_RATIO: f32 = 0.8;
/// A name with values that stands still this long gives up its place.
const IDLE: Duration = Duration::from_secs(3600);
/// A longer name with values is counted under its rule's.
const MAX_NAME_BYTES: usize = 1024;

/// What became of one descriptor's hits.
pub struct Outcome {
    pub hits: u64,
    pub refunded: bool,
    /// The count, had they been charged.
    pub with_hits: u64,
    pub size: u64,
    pub near_ratio: Option<f32>,
    pub exceeded: bool,
    pub in_shadow: bool,
}

#[derive(Debug, Default)]
pub struct Hits([AtomicU64; KINDS.len()]);

impl Hits {
    pub fn count(&self, outcome: &Outcome) {
        let &Outcome { hits, with_hits, size, exceeded, .. } = outcome;
        let above = |level: u64| with_hits.saturating_sub(level).min(hits);
        let near = size as f32 * outcome.near_ratio.unwrap_or(DEFAULT_NEAR_RATIO);
        let over = if exceeded { above(size) } else { 0 };
        let amounts = match outcome.refunded {
            true => [0, 0, 0, 0, 0, hits],
            false => [
                hits,
                if exceeded { 0 } else { hits },
                above(near as u64).saturating_sub(over),
                over,
                if outcome.in_shadow { over } else { 0 },
                0,
            ],
        };
        for (count, amount) in self.0.iter().zip(amounts).filter(|&(_, amount)| amount > 0) {
            count.fetch_add(amount.min(u32::MAX.into()), Relaxed);
        }
    }

    fn read(&self) -> Counts {
        self.0.each_ref().map(|count| count.load(Relaxed))
    }
}

struct Row {
    hits: Arc<Hits>,
    has_values: bool,
    last_asked: Instant,
}

pub struct HitsTable {
    table: Mutex<Table>,
    max_with_values: usize,
}

#[derive(Default)]
struct Table {
    /// By domain and path, with dots between the parts.
    rows: HashMap<String, Row>,
    with_values: usize,
    /// What dropped rows had counted, for each group that still has rows, so that no sum falls.
    retired: BTreeMap<String, Counts>,
}

impl HitsTable {
    pub(super) fn new(max_with_values: usize) -> Self {
        Self { table: Mutex::default(), max_with_values }
    }

    /// The policy bounds these. They stay while the handle is held.
    pub fn of_rule(&self, domain: &str, path: &str) -> Arc<Hits> {
        self.table.lock().row(format!("{domain}.{path}"), false)
    }

    /// None where there is no room.
    pub fn of_values(&self, domain: &str, path: &str) -> Option<Arc<Hits>> {
        let name = [domain, path].join(".");
        let mut table = self.table.lock();
        let has_room = table.with_values < self.max_with_values && name.len() <= MAX_NAME_BYTES;
        (has_room || table.rows.contains_key(&name)).then(|| table.row(name, true))
    }

    /// Under the names that statsd gets.
    pub(super) fn read(&self) -> Vec<(String, Counts)> {
        self.read_at(Instant::now()).0
    }

    /// Summed by domain and the first two levels of a path, which is all that labels hold.
    pub(super) fn read_groups(&self, now: Instant) -> BTreeMap<String, Counts> {
        let (rows, mut groups) = self.read_at(now);
        rows.into_iter().for_each(|(name, counts)| add_to_group(&mut groups, &name, counts));
        groups
    }

    /// Also drops what has been idle, and returns what is retired.
    fn read_at(&self, now: Instant) -> (Vec<(String, Counts)>, BTreeMap<String, Counts>) {
        let mut table = self.table.lock();
        table.retire_idle_rows(now);
        let rows = table.rows.iter().map(|(name, row)| (name.clone(), row.hits.read()));
        let (rows, retired) = (rows.collect_vec(), table.retired.clone());
        drop(table);
        (rows.into_iter().map(|(name, counts)| (sanitized(&name), counts)).collect(), retired)
    }
}

fn group(name: &str) -> String {
    name.split('.').take(3).join(".")
}

fn add_to_group(groups: &mut BTreeMap<String, Counts>, name: &str, counts: Counts) {
    let sums = groups.entry(group(name)).or_default();
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

impl Table {
    fn retire_idle_rows(&mut self, now: Instant) {
        let is_idle = |row: &Row| Arc::strong_count(&row.hits) == 1 && now - row.last_asked >= IDLE;
        let before = self.rows.len();
        for (name, row) in self.rows.extract_if(|_, row| is_idle(row)) {
            self.with_values -= usize::from(row.has_values);
            add_to_group(&mut self.retired, &sanitized(&name), row.hits.read());
        }
        if self.rows.len() < before {
            let live: HashSet<_> = self.rows.keys().map(|name| group(&sanitized(name))).collect();
            self.retired.retain(|group, _| live.contains(group));
        }
    }

    fn row(&mut self, name: String, has_values: bool) -> Arc<Hits> {
        let now = Instant::now();
        let row = self.rows.entry(name).or_insert_with(|| {
            self.with_values += usize::from(has_values);
            Row { hits: Arc::default(), has_values, last_asked: now }
        });
        row.last_asked = now;
        Arc::clone(&row.hits)
    }
}

/// With `_` for what would end a statsd name, and for the dots of an IPv4 address.
fn sanitized(name: &str) -> String {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\d{1,3}(\.\d{1,3}){3}").expect("the pattern is valid"));
    let name = name.replace(|it: char| it == ':' || it == '|' || it.is_control(), "_");
    ADDRESS.replace_all(&name, |found: &Captures| found[0].replace('.', "_")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_does_not_fall_when_one_of_its_names_is_dropped() {
        let table = HitsTable::new(10);
        let [busy, idle, lone] =
            ["a.b.busy", "a.b.idle", "lone"].map(|path| table.of_values("api", path).unwrap());
        for hits in [Arc::clone(&busy), idle, lone] {
            hits.0[0].store(5, Relaxed);
        }
        let groups = table.read_groups(Instant::now() + IDLE);
        assert_eq!(groups.into_iter().collect_vec(), [("api.a.b".into(), [10, 0, 0, 0, 0, 0])]);
        assert_eq!(table.read().len(), 1);
    }
}
