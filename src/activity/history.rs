//! The activity of all replicas over the last minutes, hour, day and month.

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
    Activity, Leaderboards, List, Scores, Update,
    backlog::Backlog,
    buffer::Report,
    samples::{Sample, SampleKind},
};
use crate::{
    limit::Millis,
    storage::{Key, StoreError, system_time},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Of each slice of a window. Rows below these are too small to change the top of a list.
const ROWS_READ: usize = 500;
const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;
/// A domain's samples of one kind are spread over so many boards, so that a client's are read fast.
const SAMPLE_BOARDS: u16 = 64;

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

#[derive(Clone, Copy)]
struct Spans {
    whole: Millis,
    /// Each slice has lists of its own.
    slice: Millis,
    /// Of the traffic.
    step: Millis,
}

impl Spans {
    /// The window reaches back to the start of a slice, for its lists and its traffic alike.
    fn start(&self, now: Millis) -> Millis {
        (now - self.whole) / self.slice * self.slice
    }
}

impl Window {
    const ALL: [Self; 4] = [Self::Minutes, Self::Hour, Self::Day, Self::Month];

    fn spans(self) -> Spans {
        let (whole, slice, step) = match self {
            Self::Minutes => (5 * MINUTE, 30 * SECOND, 10 * SECOND),
            Self::Hour => (HOUR, 5 * MINUTE, MINUTE),
            Self::Day => (DAY, HOUR, 30 * MINUTE),
            Self::Month => (30 * DAY, DAY, 12 * HOUR),
        };
        Spans { whole, slice, step }
    }
}

#[derive(Serialize)]
pub struct TopRow {
    pub client: String,
    pub endpoint: Option<String>,
    pub limit: String,
    pub value: u64,
}

#[derive(Serialize)]
pub struct Traffic {
    step_seconds: u64,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    at: Timestamp,
    allowed: u64,
    limited: u64,
    shadow: u64,
}

pub struct History {
    leaderboards: Mutex<Leaderboards>,
    /// It is locked before `boards`.
    backlog: Mutex<Backlog>,
}

/// Part of the stored format, as are the names of the rows.
fn board(domain: &str, list: Option<List>, length: Millis, number: u64) -> String {
    let list = list.map_or("traffic", |list| ["refused", "shadow", "near"][list as usize]);
    format!("{list} {length} {number} {domain}")
}

/// Part of the stored format too. Each row is a client and a sample, and its score is a time.
fn sample_board(domain: &str, kind: SampleKind, number: u16) -> String {
    let kind = ["refusals", "tiers"][kind as usize];
    format!("{kind} {number} {domain}")
}

/// The number of the board that has a client's samples.
fn board_number(client: &str) -> u16 {
    Key::new([client]).slot() % SAMPLE_BOARDS
}

/// How each row that is about this client begins.
fn start_of_rows(client: &str) -> String {
    format!("[{},", serde_json::json!(client))
}

impl History {
    pub fn new(leaderboards: Leaderboards) -> Self {
        Self { leaderboards: Mutex::new(leaderboards), backlog: Mutex::default() }
    }

    /// Reports each second, and once more after `stop`.
    pub async fn follow(&self, activity: &Activity, stop: impl Future) {
        let (mut stop, mut stopped, mut failing) = (std::pin::pin!(stop), false, false);
        while !stopped {
            stopped = tokio::time::timeout(REPORT_EVERY, &mut stop).await.is_ok();
            let reported = self.report(activity).await;
            if let (Err(error), false) = (&reported, failing) {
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
        backlog.write(&mut *self.leaderboards.lock().await).await
    }

    /// A client's samples that are no older than `age`, newest first, each with its time.
    pub async fn samples<T: DeserializeOwned>(
        &self,
        domain: &str,
        (kind, age): (SampleKind, Millis),
        client: &str,
    ) -> Result<Vec<(T, Millis)>, StoreError> {
        let board = sample_board(domain, kind, board_number(client));
        let rows = self.leaderboards.lock().await.read(vec![board], usize::MAX).await?;
        let (start, since) = (start_of_rows(client), system_time() - age);
        let rows = rows.into_iter().filter(|(row, at)| row.starts_with(&start) && *at >= since);
        let samples = rows.filter_map(|(row, at)| {
            let (IgnoredAny, sample) = serde_json::from_str(&row).ok()?;
            Some((sample, at))
        });
        Ok(samples.collect())
    }

    /// The tier that the latest call of each tenant brought, or None where that call brought none.
    /// It covers the last day, and this `client` or else all.
    pub async fn latest_tiers(
        &self,
        domain: &str,
        client: Option<&str>,
    ) -> Result<HashMap<String, Option<String>>, StoreError> {
        let numbers = client.map(board_number).map_or(0..SAMPLE_BOARDS, |it| it..it + 1);
        let boards = numbers.map(|number| sample_board(domain, SampleKind::Tier, number)).collect();
        let rows = self.leaderboards.lock().await.read(boards, usize::MAX).await?;
        let (start, since) = (client.map(start_of_rows).unwrap_or_default(), system_time() - DAY);
        // Each board lists its newest row first, and the last one to be collected stands.
        let rows = rows.iter().rev().filter(|(row, at)| row.starts_with(&start) && *at >= since);
        Ok(rows.filter_map(|(row, _)| serde_json::from_str(row).ok()).collect())
    }

    /// Highest first. Those of one `client` are found however low they are.
    pub async fn top(
        &self,
        domain: &str,
        (list, window): (List, Window),
        client: Option<&str>,
        count: usize,
    ) -> Result<Vec<TopRow>, StoreError> {
        let (spans @ Spans { slice, .. }, now) = (window.spans(), system_time());
        let slices = spans.start(now) / slice..=now / slice;
        let leaderboards = slices.map(|it| board(domain, Some(list), slice, it));
        let most = if client.is_some() { usize::MAX } else { count.max(ROWS_READ) };
        let scores = self.leaderboards.lock().await.read(leaderboards.collect(), most).await?;

        let start = client.map(start_of_rows).unwrap_or_default();
        let mut sums: HashMap<String, u64> = HashMap::default();
        for (row, score) in scores.into_iter().filter(|(row, _)| row.starts_with(&start)) {
            let sum = sums.entry(row).or_default();
            *sum = if list == List::Near { score.max(*sum) } else { *sum + score };
        }
        let highest = sums.into_iter().map(|(row, sum)| (Reverse(sum), row)).sorted().take(count);
        let rows = highest.filter_map(|(Reverse(value), row)| {
            let (client, endpoint, limit) = serde_json::from_str(&row).ok()?;
            Some(TopRow { client, endpoint, limit, value })
        });
        Ok(rows.collect())
    }

    pub async fn traffic(&self, domain: &str, window: Window) -> Result<Traffic, StoreError> {
        let (spans @ Spans { whole, step, .. }, now) = (window.spans(), system_time());
        let leaderboards =
            [now / whole - 1, now / whole].map(|number| board(domain, None, whole, number));
        let scores = self.leaderboards.lock().await.read(leaderboards.into(), usize::MAX).await?;
        let scores: HashMap<String, u64> = scores.into_iter().collect();
        let points = (spans.start(now) / step..=now / step).map(|number| {
            let [allowed, limited, shadow] =
                [0, 1, 2].map(|verdict| *scores.get(&format!("{number} {verdict}")).unwrap_or(&0));
            let at = Timestamp::from_millisecond((number * step) as i64).unwrap_or_default();
            Point { at, allowed, limited, shadow }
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

fn updates(report: &Report) -> Vec<Update> {
    let now = system_time();
    let of_window = |window: Window| {
        let Spans { whole, slice, step } = window.spans();
        let update = move |list: Option<List>, length: Millis, scores: Scores| Update {
            board: board(&report.domain, list, length, now / length),
            scores,
            keeps_highest: list == Some(List::Near),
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
