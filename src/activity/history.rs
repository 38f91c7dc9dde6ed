//! Writes and reads the activity of all replicas over the last minutes, hour, day and month.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::sync::Mutex;

use super::{
    Activity, BoardCopy, BoardScan, Leaderboards, Scores, TopList, Update,
    backlog::ScoreBacklog,
    buffer::ActivityReport,
    samples::{Sample, SampleKind},
    used_values::{MAX_VALUES, ValueList, fullest_rows},
};
use crate::{
    limit::Millis,
    storage::{Key, PerPeer, StoreError, system_time},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// This many rows are read of each slice of a window. Those below them are too small to change the
/// top of a list.
const ROWS_READ: usize = 500;
const SECOND: Millis = 1000;
pub(super) const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
pub(super) const DAY: Millis = 24 * HOUR;
/// A domain's samples of one kind are spread over this many boards, so that a client's are read
/// fast.
const SAMPLE_BOARDS: u16 = 64;

/// How far back a list or a chart reaches.
#[derive(Clone, Copy, Debug, Default, Deserialize, clap::ValueEnum)]
pub enum Window {
    #[serde(rename = "5m")]
    #[value(name = "5m")]
    Minutes,
    #[default]
    #[serde(rename = "1h")]
    #[value(name = "1h")]
    Hour,
    #[serde(rename = "24h")]
    #[value(name = "24h")]
    Day,
    #[serde(rename = "30d")]
    #[value(name = "30d")]
    Month,
}

/// How long a window is, and how it is divided.
#[derive(Clone, Copy)]
struct WindowLayout {
    whole: Millis,
    /// Each slice of this length has lists of its own.
    slice: Millis,
    /// Each step of this length is one point of the traffic chart.
    step: Millis,
}

impl WindowLayout {
    /// Gives the start of the window, which is that of a slice, for its lists and its traffic
    /// alike.
    fn start(&self, now: Millis) -> Millis {
        (now - self.whole) / self.slice * self.slice
    }
}

impl Window {
    const ALL: [Self; 4] = [Self::Minutes, Self::Hour, Self::Day, Self::Month];

    fn layout(self) -> WindowLayout {
        let (whole, slice, step) = match self {
            Self::Minutes => (5 * MINUTE, 30 * SECOND, 10 * SECOND),
            Self::Hour => (HOUR, 5 * MINUTE, MINUTE),
            Self::Day => (DAY, HOUR, 30 * MINUTE),
            Self::Month => (30 * DAY, DAY, 12 * HOUR),
        };
        WindowLayout { whole, slice, step }
    }
}

/// One row of a list of top clients.
#[derive(Serialize)]
pub struct TopRow {
    pub client: String,
    pub endpoint: Option<String>,
    pub limit: String,
    pub value: u64,
}

/// The calls of a window, counted in steps of equal length.
#[derive(Serialize)]
pub struct Traffic {
    step_seconds: u64,
    points: Vec<TrafficPoint>,
}

#[derive(Serialize)]
struct TrafficPoint {
    at: Timestamp,
    allowed: u64,
    limited: u64,
    shadow: u64,
}

/// Adds this replica's activity to the leaderboards, and reads that of all replicas and regions.
pub struct History {
    leaderboards: Mutex<Leaderboards>,
    /// Each region has the activity of the calls that it has decided.
    peers: PerPeer<Mutex<Leaderboards>>,
    /// This is locked before `leaderboards`.
    backlog: Mutex<ScoreBacklog>,
}

/// Names the board of a list, or with None of the traffic. The names of boards and of their rows
/// are part of the stored format.
fn board(domain: &str, list: Option<TopList>, length: Millis, number: u64) -> String {
    let list = list.map_or("traffic", |list| ["refused", "shadow", "near"][list as usize]);
    format!("{list} {length} {number} {domain}")
}

/// Names a board of samples. Each of its rows is a client and a sample, and has a time as its
/// score.
fn sample_board(domain: &str, kind: SampleKind, number: u16) -> String {
    let kind = ["refusals", "tiers"][kind as usize];
    format!("{kind} {number} {domain}")
}

/// Gives the number of the board that has a client's samples.
pub(super) fn board_number(client: &str) -> u16 {
    Key::new([client]).slot() % SAMPLE_BOARDS
}

/// Gives the text with which each row about this client begins.
pub(super) fn start_of_rows(client: &str) -> String {
    format!("[{},", serde_json::json!(client))
}

impl History {
    pub fn new(leaderboards: Leaderboards) -> Self {
        let peers = PerPeer::new(leaderboards.redis(), |it| Mutex::new(Leaderboards::in_redis(it)));
        Self { leaderboards: Mutex::new(leaderboards), peers, backlog: Mutex::default() }
    }

    /// Reports each second, and once more after `stop`.
    pub async fn follow(&self, activity: &Activity, stop: impl Future) {
        let mut stop = std::pin::pin!(stop);
        let mut stopped = false;
        let mut failing = false;
        while !stopped {
            stopped = tokio::time::timeout(REPORT_EVERY, &mut stop).await.is_ok();
            if stopped {
                activity.refusal_recorder.hurry();
            }
            let reported = self.report(activity).await;
            if !failing && let Err(error) = &reported {
                tracing::warn!("activity waits here until the store takes it: {error}");
            }
            failing = reported.is_err();
        }
    }

    /// Writes what this replica has decided so far. What the store does not take is kept.
    pub async fn report(&self, activity: &Activity) -> Result<(), StoreError> {
        let mut backlog = self.backlog.lock().await;
        activity.take_reports().iter().flat_map(updates).for_each(|update| backlog.add(update));
        for (kind, samples) in
            [(SampleKind::Refusal, &activity.refusals), (SampleKind::Tier, &activity.tiers)]
        {
            samples.take().into_iter().for_each(|sample| backlog.add(update_of(kind, sample)));
        }
        activity.refusal_recorder.take_updates().into_iter().for_each(|update| backlog.add(update));
        backlog.write(&mut *self.leaderboards.lock().await).await?;
        // Each client has its own boards of these, so they wait in their bounded buffer until the
        // store is known to answer.
        activity.values.take().into_iter().for_each(|update| backlog.add(update));
        backlog.write(&mut *self.leaderboards.lock().await).await
    }

    /// Reads the rows that have been noted in these lists, those that were fullest first.
    pub async fn used_values(&self, lists: &[ValueList]) -> Result<Vec<String>, StoreError> {
        let boards = lists.iter().flat_map(ValueList::current_boards).unique().collect();
        let rows = self.read_together(boards, MAX_VALUES).await?;
        Ok(fullest_rows(rows))
    }

    pub async fn scan_boards(&self) -> BoardScan {
        self.leaderboards.lock().await.scan()
    }

    /// Merges the boards of a backup into the store's.
    pub async fn merge_boards(&self, boards: Vec<BoardCopy>) -> Result<(), StoreError> {
        self.leaderboards.lock().await.merge(boards).await
    }

    /// Reads the `most` highest rows of each board, for each region that is heard.
    pub(super) async fn read_by_region(
        &self,
        boards: Vec<String>,
        most: usize,
    ) -> Result<Vec<Vec<Scores>>, StoreError> {
        let boards = &boards;
        let of_peers = self
            .peers
            .ask(|peer| async move { peer.lock().await.read(boards.clone(), most).await });
        let own = async { self.leaderboards.lock().await.read(boards.clone(), most).await };
        let (mut regions, own) = tokio::try_join!(of_peers, own)?;
        regions.push(own);
        Ok(regions)
    }

    /// Reads those rows into one list, highest first.
    async fn read_together(&self, boards: Vec<String>, most: usize) -> Result<Scores, StoreError> {
        let rows = self.read_by_region(boards, most).await?.into_iter().flatten().flatten();
        Ok(rows.sorted_by_key(|&(_, score)| Reverse(score)).collect())
    }

    /// Reads the samples of a client's refused calls that are no older than `age`, newest first,
    /// each with its time.
    pub async fn refused_calls<T: DeserializeOwned>(
        &self,
        domain: &str,
        client: &str,
        age: Millis,
    ) -> Result<Vec<(T, Millis)>, StoreError> {
        let board = sample_board(domain, SampleKind::Refusal, board_number(client));
        let rows = self.read_together(vec![board], usize::MAX).await?;
        let start = start_of_rows(client);
        let since = system_time() - age;
        let rows = rows.into_iter().filter(|(row, at)| row.starts_with(&start) && *at >= since);
        let samples = rows.filter_map(|(row, at)| {
            let (IgnoredAny, sample) = serde_json::from_str(&row).ok()?;
            Some((sample, at))
        });
        Ok(samples.collect())
    }

    /// Reads the tier that the latest call of each tenant brought, or None where that call brought
    /// none. It covers the last day, and one `client` or else all.
    pub async fn latest_tiers(
        &self,
        domain: &str,
        client: Option<&str>,
    ) -> Result<HashMap<String, Option<String>>, StoreError> {
        let numbers = client.map(board_number).map_or(0..SAMPLE_BOARDS, |one| one..one + 1);
        let boards = numbers.map(|number| sample_board(domain, SampleKind::Tier, number)).collect();
        let rows = self.read_together(boards, usize::MAX).await?;
        let start = client.map(start_of_rows).unwrap_or_default();
        let since = system_time() - DAY;
        // The newest row comes first, and the last one to be collected stands.
        let rows = rows.iter().rev().filter(|(row, at)| row.starts_with(&start) && *at >= since);
        Ok(rows.filter_map(|(row, _)| serde_json::from_str(row).ok()).collect())
    }

    /// Reads a list, highest first. The rows of one `client` are found however low they are.
    pub async fn top(
        &self,
        domain: &str,
        list: TopList,
        window: Window,
        client: Option<&str>,
        count: usize,
    ) -> Result<Vec<TopRow>, StoreError> {
        let layout @ WindowLayout { slice, .. } = window.layout();
        let now = system_time();
        let slices = layout.start(now) / slice..=now / slice;
        let leaderboards = slices.map(|number| board(domain, Some(list), slice, number));
        let most = if client.is_some() { usize::MAX } else { count.max(ROWS_READ) };
        let scores = self.read_together(leaderboards.collect(), most).await?;

        let start = client.map(start_of_rows).unwrap_or_default();
        let mut sums: HashMap<String, u64> = HashMap::default();
        for (row, score) in scores.into_iter().filter(|(row, _)| row.starts_with(&start)) {
            let sum = sums.entry(row).or_default();
            *sum = if list == TopList::Near { score.max(*sum) } else { *sum + score };
        }
        let highest = sums.into_iter().map(|(row, sum)| (Reverse(sum), row)).sorted().take(count);
        let rows = highest.filter_map(|(Reverse(value), row)| {
            let (client, endpoint, limit) = serde_json::from_str(&row).ok()?;
            Some(TopRow { client, endpoint, limit, value })
        });
        Ok(rows.collect())
    }

    /// Reads how many calls of each verdict there were in each step of the window.
    pub async fn traffic(&self, domain: &str, window: Window) -> Result<Traffic, StoreError> {
        let layout @ WindowLayout { whole, step, .. } = window.layout();
        let now = system_time();
        let leaderboards =
            [now / whole - 1, now / whole].map(|number| board(domain, None, whole, number));
        let scores = self.read_together(leaderboards.into(), usize::MAX).await?;
        let scores = scores.into_iter().into_grouping_map().sum();
        let points = (layout.start(now) / step..=now / step).map(|number| {
            let [allowed, limited, shadow] =
                [0, 1, 2].map(|verdict| *scores.get(&format!("{number} {verdict}")).unwrap_or(&0));
            let at = Timestamp::from_millisecond((number * step) as i64).unwrap_or_default();
            TrafficPoint { at, allowed, limited, shadow }
        });
        Ok(Traffic { step_seconds: step / SECOND, points: points.collect() })
    }
}

fn update_of(kind: SampleKind, Sample { domain, client, text, at }: Sample) -> Update {
    Update {
        board: sample_board(&domain, kind, board_number(&client)),
        scores: vec![(format!("{}{text}]", start_of_rows(&client)), at)],
        keeps_highest: true,
        expires: at + DAY,
    }
}

/// Turns a report into updates of the current boards of every window.
fn updates(report: &ActivityReport) -> Vec<Update> {
    let now = system_time();
    let of_window = |window: Window| {
        let WindowLayout { whole, slice, step } = window.layout();
        let update = move |list: Option<TopList>, length: Millis, scores: Scores| Update {
            board: board(&report.domain, list, length, now / length),
            scores,
            keeps_highest: list == Some(TopList::Near),
            expires: (now / length + 1) * length + whole,
        };
        let totals = (0..).zip(report.totals).filter(|&(_, total)| total > 0);
        let totals = totals.map(|(verdict, total)| (format!("{} {verdict}", now / step), total));
        let lists =
            report.lists.iter().map(move |(list, rows)| update(Some(*list), slice, rows.clone()));
        lists.chain([update(None, whole, totals.collect())])
    };
    Window::ALL.into_iter().flat_map(of_window).filter(|update| !update.scores.is_empty()).collect()
}
