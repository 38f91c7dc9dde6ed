//! Lays refusals out on leaderboards, which bound their number and let them expire, and reads them
//! back.
//!
//! The clients of a domain are spread over a few shards, each of which has two boards a day:
//! - `calls` lists single calls. A client's first call of the day has the highest score, so a full
//!   board drops the later calls of those that have most.
//! - `sums` counts all calls by client, hour, limit and endpoint. What `calls` lacks of such a
//!   count is shown as a sum.
//!
//! A board of `totals` counts the calls of each shard and hour. Where a shard's sums add up to
//! less, some have been dropped, and the reader is told so.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    hash::BuildHasher,
    ops::Range,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{
    ClientClass, RefusalDetails, RefusalEntry,
    buffer::{RefusalGroup, hour_of},
};
use crate::{
    activity::{
        Scores, Update,
        history::{DAY, History, MINUTE, board_number, start_of_rows},
    },
    limit::Millis,
    storage::{StoreError, system_time},
};

/// A day's refusals are kept for this many days after it.
pub const DAYS_KEPT: u64 = 7;
/// Each class of client has these shards.
const SHARDS: [Range<u16>; 3] = [0..8, 8..10, 10..11];
/// A replica lists this many of a client's calls on one day, and after those one a minute.
const FIRST_CALLS: u64 = 100;
/// No client has this many calls listed by one replica on one day.
const HIGHEST_RANK: u64 = FIRST_CALLS + DAY / MINUTE;
/// A replica remembers for this many clients of each class what it has listed. Then it forgets all.
const MAX_CLIENTS: usize = 50_000;
/// Sums are written this often, so that a client that keeps being refused costs the store little.
const SUMS_EVERY: Duration = Duration::from_secs(10);

/// A row of a board of sums is named by its client, hour, limit and endpoint.
type SumRow = (String, u64, String, Option<String>);

fn shard_of(class: ClientClass, client: &str) -> u16 {
    let shards = &SHARDS[class as usize];
    shards.start + board_number(client) % shards.len() as u16
}

/// Names the boards of calls, of sums and of totals. The names are part of the stored format.
fn boards(domain: &str, day: u64, shard: u16) -> [String; 3] {
    [
        format!("refused-calls {day} {shard} {domain}"),
        format!("refused-sums {day} {shard} {domain}"),
        format!("refused-totals {day} {domain}"),
    ]
}

fn total_row(hour: u64, shard: u16) -> String {
    format!("{hour} {shard}")
}

fn start_of(hour: u64) -> Timestamp {
    Timestamp::from_second(hour as i64 * 3_600).unwrap_or_default()
}

fn json(row: &impl serde::Serialize) -> String {
    serde_json::to_string(row).expect("text and numbers can be JSON")
}

/// The scores that wait for each board, which is given by its name and its day.
#[derive(Default)]
struct WaitingRows(HashMap<(String, u64), HashMap<String, u64>>);

impl WaitingRows {
    fn add(&mut self, board: String, day: u64, row: String, score: u64) {
        *self.0.entry((board, day)).or_default().entry(row).or_default() += score;
    }

    fn into_updates(self, keeps_highest: bool) -> impl Iterator<Item = Update> {
        self.0.into_iter().map(move |((board, day), scores)| Update {
            board,
            scores: scores.into_iter().collect(),
            keeps_highest,
            expires: (day + 1 + DAYS_KEPT) * DAY,
        })
    }
}

/// What this replica has listed of one client on one day.
#[derive(Default)]
struct Listed {
    calls: u64,
    last_minute: u64,
}

/// Turns the groups of all workers into updates of the boards.
#[derive(Default)]
pub struct BoardWriter {
    /// For each class, this has its clients by a hash of their domain, name and day.
    listed: [HashMap<u64, Listed>; 3],
    sums: WaitingRows,
    /// With None, the sums are due at once.
    sums_due: Option<Instant>,
}

impl BoardWriter {
    pub fn hurry(&mut self) {
        self.sums_due = None;
    }

    pub fn updates(&mut self, groups: Vec<RefusalGroup>) -> Vec<Update> {
        let mut calls = WaitingRows::default();
        for group in groups {
            self.add(group, &mut calls);
        }
        let mut updates = calls.into_updates(true).collect_vec();
        if self.sums_due.is_none_or(|due| due <= Instant::now()) && !self.sums.0.is_empty() {
            self.sums_due = Some(Instant::now() + SUMS_EVERY);
            updates.extend(std::mem::take(&mut self.sums).into_updates(false));
        }
        updates
    }

    fn add(&mut self, group: RefusalGroup, calls: &mut WaitingRows) {
        let RefusalGroup { domain, class, client, sum, described } = group;
        let hour = hour_of(sum.at);
        let day = hour / 24;
        let Some(client) = client else {
            // The calls may be those of any shard.
            for shard in SHARDS[class as usize].clone() {
                let [.., totals] = boards(&domain, day, shard);
                self.sums.add(totals, day, total_row(hour, shard), sum.calls);
            }
            return;
        };
        let shard = shard_of(class, &client);
        let [of_calls, of_sums, totals] = boards(&domain, day, shard);
        self.sums.add(totals, day, total_row(hour, shard), sum.calls);
        self.sums.add(of_sums, day, json(&(&client, hour, sum.limit, sum.endpoint)), sum.calls);

        let clients = &mut self.listed[class as usize];
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        let listed = clients.entry(clients.hasher().hash_one((&domain, &client, day))).or_default();
        for entry in described {
            let at = entry.at.as_millisecond() as Millis;
            if listed.calls < FIRST_CALLS || at / MINUTE > listed.last_minute {
                // Of two calls with the same rank, the later one stays.
                let score = HIGHEST_RANK.saturating_sub(listed.calls) * DAY + at % DAY;
                calls.add(of_calls.clone(), day, json(&(&client, entry)), score);
                *listed = Listed { calls: listed.calls + 1, last_minute: at / MINUTE };
            }
        }
    }
}

/// What the store has of one client's refusals in a stretch of time.
#[derive(Default)]
pub struct RefusalList {
    /// These are newest first. A sum comes before the listed calls of its hour.
    pub entries: Vec<RefusalEntry>,
    /// In these times so many clients were refused that some calls were not counted under theirs.
    pub gaps: Vec<Range<Timestamp>>,
}

impl History {
    /// Reads a client's refusals. A sum is among them if its hour reaches into the `time`.
    pub async fn refusals(
        &self,
        domain: &str,
        (class, client): (ClientClass, &str),
        time: Range<Timestamp>,
    ) -> Result<RefusalList, StoreError> {
        let (today, shard) = (system_time() / DAY, shard_of(class, client));
        let day_of = |at: Timestamp| at.as_millisecond().max(0) as Millis / DAY;
        let days = day_of(time.start).max(today - DAYS_KEPT)..=day_of(time.end).min(today);
        // A batch may end between two boards, and has `sums` before `totals`. So they are read the
        // other way round, or a total could seem to lack its sums.
        let names = days.clone().flat_map(|day| boards(domain, day, shard).into_iter().rev());
        let names = names.collect_vec();
        let (mut list, mut incomplete_hours) = (RefusalList::default(), BTreeSet::new());
        let regions = match names.is_empty() {
            true => Vec::new(),
            false => self.read_by_region(names, usize::MAX).await?,
        };
        let of_days = regions.into_iter().flat_map(|it| days.clone().zip(it.into_iter().tuples()));
        for (day, (totals, sums, calls)) in of_days {
            let totals: HashMap<_, _> = totals.into_iter().collect();
            let sums = sums.into_iter();
            let sums =
                sums.filter_map(|(row, calls)| Some((serde_json::from_str(&row).ok()?, calls)));
            let sums: Vec<(SumRow, u64)> = sums.collect();
            let listed = calls_of(client, calls);

            let overlaps =
                |hour: &u64| start_of(*hour) < time.end && time.start < start_of(hour + 1);
            for hour in (day * 24..(day + 1) * 24).filter(overlaps) {
                let sums = sums.iter().filter(|((_, other, ..), _)| *other == hour);
                let counted: u64 = sums.clone().map(|(_, calls)| calls).sum();
                if totals.get(&total_row(hour, shard)).is_some_and(|&total| total > counted) {
                    incomplete_hours.insert(hour);
                }
                let own = sums.filter(|((other, ..), _)| other == client);
                list.entries.extend(own.filter_map(|(row, calls)| unlisted(row, *calls, &listed)));
            }
            list.entries.extend(listed.into_iter().filter(|entry| time.contains(&entry.at)));
        }
        for hour in incomplete_hours {
            let earlier = list.gaps.pop_if(|gap| gap.end == start_of(hour));
            list.gaps.push(earlier.map_or(start_of(hour), |gap| gap.start)..start_of(hour + 1));
        }
        list.entries.sort_by_key(|entry| Reverse(entry.until.unwrap_or(entry.at)));
        Ok(list)
    }
}

fn calls_of(client: &str, rows: Scores) -> Vec<RefusalEntry> {
    let start = start_of_rows(client);
    let own = rows.iter().filter(|(row, _)| row.starts_with(&start));
    let parsed = own.filter_map(|(row, _)| serde_json::from_str(row).ok());
    parsed.map(|(IgnoredAny, entry)| entry).collect()
}

/// Sums up those of a row's calls that are not `listed`, if there are any.
fn unlisted(row: &SumRow, calls: u64, listed: &[RefusalEntry]) -> Option<RefusalEntry> {
    let (_, hour, limit, endpoint) = row.clone();
    let is_of_row = |entry: &&RefusalEntry| {
        (hour_of(entry.at), &entry.limit, &entry.endpoint) == (hour, &limit, &endpoint)
    };
    let calls = calls.saturating_sub(listed.iter().filter(is_of_row).count() as u64);
    let (at, until) = (start_of(hour), Some(start_of(hour + 1)));
    (calls > 0).then(|| RefusalEntry {
        at,
        until,
        calls,
        limit,
        endpoint,
        details: RefusalDetails::default(),
    })
}
