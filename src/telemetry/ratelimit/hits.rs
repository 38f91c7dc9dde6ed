//! Hits by rule, and in bounded room by value.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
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

#[derive(Default)]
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

    fn read(&self) -> [u64; KINDS.len()] {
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

    /// Under the names that statsd gets. Also drops what has been idle.
    pub(super) fn read(&self) -> Vec<(String, [u64; KINDS.len()])> {
        let mut table = self.table.lock();
        table
            .rows
            .retain(|_, row| Arc::strong_count(&row.hits) > 1 || row.last_asked.elapsed() < IDLE);
        table.with_values = table.rows.values().filter(|row| row.has_values).count();
        let rows =
            table.rows.iter().map(|(name, row)| (name.clone(), row.hits.read())).collect_vec();
        drop(table);
        rows.into_iter().map(|(name, counts)| (sanitized(&name), counts)).collect()
    }
}

impl Table {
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
