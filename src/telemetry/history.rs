//! The activity of all replicas over the last minutes, hour, day and month.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::activity::{Activity, List, Report};
use crate::{
    limit::Millis,
    store::{Boards, Scores, StoreError, Update, system_time},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Of each slice of a window. Rows below these are too small to change the top of a list.
const ROWS_READ: usize = 500;
const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;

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

struct Spans {
    whole: Millis,
    /// Each slice has lists of its own. A window's lists reach back to the start of a slice.
    slice: Millis,
    /// Of the traffic.
    step: Millis,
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
    endpoint: Option<String>,
    limit: String,
    value: u64,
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

pub struct History(Mutex<Boards>);

/// Part of the stored format, as are the names of the rows.
fn board(domain: &str, list: Option<List>, length: Millis, number: u64) -> String {
    let list = list.map_or("traffic", |list| ["refused", "shadow", "near"][list as usize]);
    format!("{list} {length} {number} {domain}")
}

impl History {
    pub fn new(boards: Boards) -> Self {
        Self(Mutex::new(boards))
    }

    /// What cannot be reported is dropped, so that none is counted twice.
    pub async fn follow(&self, activity: &Activity, stop: impl Future) {
        let (mut stop, mut stopped, mut failing) = (std::pin::pin!(stop), false, false);
        while !stopped {
            stopped = tokio::time::timeout(REPORT_EVERY, &mut stop).await.is_ok();
            let updates = activity.take_reports().iter().flat_map(updates).collect_vec();
            if updates.is_empty() {
                continue;
            }
            let added = self.0.lock().await.add(updates).await;
            if let (Err(error), false) = (&added, failing) {
                tracing::warn!("activity is not being recorded for the console: {error}");
            }
            failing = added.is_err();
        }
    }

    /// Highest first. Those of one `client` are found however low they are.
    pub async fn top(
        &self,
        domain: &str,
        (list, window): (List, Window),
        client: Option<&str>,
        count: usize,
    ) -> Result<Vec<TopRow>, StoreError> {
        let (Spans { whole, slice, .. }, now) = (window.spans(), system_time());
        let boards =
            ((now - whole) / slice..=now / slice).map(|it| board(domain, Some(list), slice, it));
        let most = if client.is_some() { usize::MAX } else { count.max(ROWS_READ) };
        let scores = self.0.lock().await.read(boards.collect(), most).await?;

        let start =
            client.map(|client| format!("[{},", serde_json::json!(client))).unwrap_or_default();
        let mut sums: HashMap<String, u64> = HashMap::default();
        for (row, score) in scores.into_iter().filter(|(row, _)| row.starts_with(&start)) {
            let sum = sums.entry(row).or_default();
            *sum = if list == List::Near { score.max(*sum) } else { *sum + score };
        }
        let highest = sums.into_iter().map(|(row, sum)| (Reverse(sum), row)).k_smallest(count);
        let rows = highest.filter_map(|(Reverse(value), row)| {
            let (client, endpoint, limit) = serde_json::from_str(&row).ok()?;
            Some(TopRow { client, endpoint, limit, value })
        });
        Ok(rows.collect())
    }

    pub async fn traffic(&self, domain: &str, window: Window) -> Result<Traffic, StoreError> {
        let (Spans { whole, step, .. }, now) = (window.spans(), system_time());
        let boards =
            [now / whole - 1, now / whole].map(|number| board(domain, None, whole, number));
        let scores = self.0.lock().await.read(boards.into(), usize::MAX).await?;
        let scores: HashMap<String, u64> = scores.into_iter().collect();
        let points = ((now - whole) / step + 1..=now / step).map(|number| {
            let [allowed, limited, shadow] =
                [0, 1, 2].map(|verdict| *scores.get(&format!("{number} {verdict}")).unwrap_or(&0));
            let at = Timestamp::from_millisecond((number * step) as i64).unwrap_or_default();
            Point { at, allowed, limited, shadow }
        });
        Ok(Traffic { step_seconds: step / SECOND, points: points.collect() })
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
