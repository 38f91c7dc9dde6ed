//! A Prometheus counter with a series for each client, in bounded room.
//!
//! The calls of a client that has no series are counted on a waiting list until the next scrape.
//! The clients with the most calls then get the free series, which start at those counts, and the
//! rest are summed as `other`. So is the lighter half of a list that fills up before the scrape.
//! What a scrape has shown is never moved, so no series goes down and Prometheus counts each call
//! once. The exporter's own counters can be neither bounded nor removed, so these are kept here.

use std::{
    cmp::Reverse,
    mem,
    time::{Duration, Instant},
};

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use parking_lot::Mutex;

use super::{MAX_IDLE, NONE, quoted};
use crate::{activity::ScoreTable, per_worker::PerWorker};

/// This label stands for all that have no series of their own.
pub const OTHER: &str = "other";
/// A counter has room for at least this many series.
pub const MIN_SERIES: usize = 10;

/// A client with fewer calls than this between two scrapes is light. It gets none of the last
/// quarter of the series, and displaces no other client.
const HEAVY: u64 = 10;

/// A series' weight is the number of its calls, where a call counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// A worker's waiting list holds this many times as many clients as there can be series.
const WAITING_PER_SERIES: usize = 8;

/// The labels of one series.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesLabels {
    domain: CompactString,
    client: CompactString,
    endpoint: CompactString,
    limit: CompactString,
}

impl SeriesLabels {
    pub fn new(domain: &str, client: &str, endpoint: Option<&str>, limit: &str) -> Self {
        let endpoint = endpoint.unwrap_or(NONE);
        Self {
            domain: domain.into(),
            client: client.into(),
            endpoint: endpoint.into(),
            limit: limit.into(),
        }
    }

    fn line(&self, name: &str, count: u64) -> String {
        let [domain, client, endpoint, limit] =
            [&self.domain, &self.client, &self.endpoint, &self.limit].map(|text| quoted(text));
        format!(
            "{name}{{domain={domain},client={client},endpoint={endpoint},limit={limit}}} {count}\n"
        )
    }
}

struct Series {
    /// The count that the last scrape showed.
    shown: u64,
    /// The calls that have come since the last scrape.
    fresh: u64,
    weight: f64,
    last_rise: Instant,
}

/// One metric, such as `weir_limited_total`, with its series.
pub struct ClientCounter {
    name: &'static str,
    help: &'static str,
    max_series: usize,
    max_others: usize,
    table: Mutex<SeriesTable>,
    since_scrape: PerWorker<Mutex<NewCalls>>,
}

/// What the last scrape has shown.
struct SeriesTable {
    series: HashMap<SeriesLabels, Series>,
    max_series: usize,
    others: OtherSeries,
    last_scrape: Option<Instant>,
}

/// The calls that one worker has counted since the last scrape.
struct NewCalls {
    /// These are the calls of the clients that had a series at the last scrape.
    of_series: HashMap<SeriesLabels, u64>,
    /// These are the calls of the clients that have no series.
    waiting: ScoreTable<SeriesLabels>,
    others: OtherSeries,
}

/// The `client="other"` series. They are never dropped. The last of the `max` has `other` for every
/// label, and takes whatever finds no room.
struct OtherSeries {
    counts: HashMap<SeriesLabels, u64>,
    max: usize,
}

impl OtherSeries {
    fn new(max: usize) -> Self {
        Self { counts: HashMap::default(), max }
    }

    fn add(&mut self, labels: SeriesLabels, count: u64) {
        let mut labels = SeriesLabels { client: OTHER.into(), ..labels };
        if self.counts.len() + 1 >= self.max && !self.counts.contains_key(&labels) {
            labels = SeriesLabels::new(OTHER, OTHER, Some(OTHER), OTHER);
        }
        *self.counts.entry(labels).or_default() += count;
    }
}

impl ClientCounter {
    /// A tenth of `max_series` is set aside for `other`.
    pub(super) fn new(name: &'static str, help: &'static str, max_series: usize) -> Self {
        let max_others = max_series.max(MIN_SERIES).div_ceil(10).max(2);
        let max_series = max_series.max(MIN_SERIES) - max_others;
        let table = Mutex::new(SeriesTable {
            series: HashMap::default(),
            max_series,
            others: OtherSeries::new(max_others),
            last_scrape: None,
        });
        Self { name, help, max_series, max_others, table, since_scrape: PerWorker::default() }
    }

    pub fn count(&self, labels: SeriesLabels) {
        let calls = self.since_scrape.own(|| Mutex::new(self.no_calls()));
        let NewCalls { of_series, waiting, others } = &mut *calls.lock();
        match of_series.get_mut(&labels) {
            Some(count) => *count += 1,
            None => *waiting.score(labels, |labels, count| others.add(labels, count)) += 1,
        }
    }

    fn no_calls(&self) -> NewCalls {
        NewCalls {
            of_series: HashMap::default(),
            waiting: ScoreTable::new(self.max_series * WAITING_PER_SERIES),
            others: OtherSeries::new(self.max_others),
        }
    }

    /// Takes in the calls of all workers, and gives the count of each series.
    fn scrape(&self, now: Instant) -> Vec<(SeriesLabels, u64)> {
        let (table, mut waiting) = (&mut *self.table.lock(), HashMap::default());
        for worker in self.since_scrape.all() {
            let mut calls = mem::replace(&mut *worker.lock(), self.no_calls());
            for (labels, count) in calls.of_series.into_iter().chain(calls.waiting.drain()) {
                match table.series.get_mut(&labels) {
                    Some(series) => series.fresh += count,
                    None => *waiting.entry(labels).or_default() += count,
                }
            }
            for (labels, count) in calls.others.counts {
                table.others.add(labels, count);
            }
        }
        let counts = table.update(waiting, now);
        for worker in self.since_scrape.all() {
            let of_series = table.series.keys().map(|labels| (labels.clone(), 0)).collect();
            worker.lock().of_series = of_series;
        }
        counts
    }

    pub(super) fn render(&self, page: &mut String, now: Instant) {
        let help = format!("{}, by client. Clients past the bound are `other`.", self.help);
        write_help_line(page, self.name, None, None, &help);
        write_type_line(page, self.name, None, None, "counter");
        let counts = self.scrape(now);
        page.extend(counts.iter().sorted().map(|(labels, count)| labels.line(self.name, *count)));
    }
}

impl SeriesTable {
    /// Brings the series up to date, and gives the count of each. `waiting` has the calls of the
    /// clients that have no series.
    fn update(
        &mut self,
        waiting: HashMap<SeriesLabels, u64>,
        now: Instant,
    ) -> Vec<(SeriesLabels, u64)> {
        let since = self.last_scrape.replace(now).map(|then| now - then).unwrap_or_default();
        let decay = 0.5_f64.powf(since.div_duration_f64(HALF_LIFE));
        self.series.retain(|_, series| {
            series.weight = series.weight * decay + series.fresh as f64;
            if series.fresh > 0 {
                series.last_rise = now;
            }
            now - series.last_rise < MAX_IDLE
        });
        self.admit(waiting, now);

        let series = self.series.iter_mut().map(|(labels, series)| {
            series.shown += mem::take(&mut series.fresh);
            (labels.clone(), series.shown)
        });
        series.chain(self.others.counts.clone()).collect()
    }

    /// Gives a series to each waiting client that earns one, and adds the others to `other`.
    fn admit(&mut self, waiting: HashMap<SeriesLabels, u64>, now: Instant) {
        let weights = self.series.iter().map(|(labels, series)| (series.weight, labels.clone()));
        let mut lightest_first = weights.sorted_by(|a, b| a.0.total_cmp(&b.0)).peekable();

        for (labels, count) in waiting.into_iter().sorted_by_key(|&(_, count)| Reverse(count)) {
            let heavy = count >= HEAVY;
            if heavy
                && self.series.len() >= self.max_series
                && let Some((_, lightest)) =
                    lightest_first.next_if(|&(weight, _)| weight < count as f64)
                && let Some(Series { fresh: unshown @ 1.., .. }) = self.series.remove(&lightest)
            {
                self.others.add(lightest, unshown);
            }
            let room = if heavy { self.max_series } else { self.max_series * 3 / 4 };
            if self.series.len() < room {
                self.series.insert(
                    labels,
                    Series { shown: 0, fresh: count, weight: count as f64, last_rise: now },
                );
            } else {
                self.others.add(labels, count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds up each series' rises, as Prometheus's `increase` does.
    struct Scraper {
        refusals: ClientCounter,
        now: Instant,
        last: HashMap<SeriesLabels, u64>,
        counted: u64,
    }

    impl Scraper {
        fn new(max_series: usize) -> Self {
            Self {
                refusals: ClientCounter::new("test", "Test", max_series),
                now: Instant::now(),
                last: HashMap::default(),
                counted: 0,
            }
        }

        fn refuse(&self, client: &str, times: u64) {
            (0..times).for_each(|_| {
                self.refusals.count(SeriesLabels::new("api", client, None, "minute"))
            });
        }

        fn scrape_after(&mut self, seconds: u64) {
            self.now += Duration::from_secs(seconds);
            let page: HashMap<_, _> = self.refusals.scrape(self.now).into_iter().collect();
            for (labels, count) in &page {
                self.counted += count
                    .checked_sub(*self.last.get(labels).unwrap_or(&0))
                    .expect("a series went down");
            }
            self.last = page;
        }

        fn shown(&self, client: &str) -> Option<u64> {
            self.last.get(&SeriesLabels::new("api", client, None, "minute")).copied()
        }
    }

    #[test]
    fn a_million_clients_stay_bounded_and_a_late_heavy_one_shows_whole() {
        let mut scraper = Scraper::new(1000);
        for client in 0..1_000_000 {
            scraper.refuse(&client.to_string(), 1);
            if client >= 900_000 && client % 200 == 0 {
                scraper.refuse("heavy", 1);
            }
            if client % 250_000 == 5_000 {
                let workers = scraper.refusals.since_scrape.all();
                assert!(workers.map(|calls| calls.lock().waiting.len()).sum::<usize>() <= 8_000);
                scraper.scrape_after(15);
            }
        }
        scraper.scrape_after(15);
        assert!(scraper.last.len() <= 1000);
        assert_eq!(scraper.shown("heavy"), Some(500));
        assert_eq!(scraper.counted, 1_000_500);
        assert_eq!(scraper.last.values().sum::<u64>(), 1_000_500);
    }

    #[test]
    fn a_heavy_client_displaces_a_lighter_one_and_nothing_counts_twice() {
        let mut scraper = Scraper::new(20);
        let mut refused = 0;
        for round in 0..40 {
            for client in 0..30 {
                let times = (client * 7 + round * 3) % 25;
                scraper.refuse(&format!("c{}", client + round), times);
                refused += times;
            }
            scraper.refuse(&format!("heavy{round}"), 500);
            refused += 500;
            scraper.scrape_after(15);
            assert!(scraper.last.len() <= 20);
            assert_eq!(scraper.shown(&format!("heavy{round}")), Some(500));
            assert_eq!(scraper.counted, refused);
        }
    }

    #[test]
    fn an_idle_series_makes_room_for_a_light_client() {
        let mut scraper = Scraper::new(20);
        (0..20).for_each(|client| scraper.refuse(&client.to_string(), 1));
        scraper.scrape_after(15);
        scraper.refuse("late", 1);
        scraper.scrape_after(3600);
        assert_eq!(scraper.shown("late"), Some(1));
    }

    #[test]
    fn other_is_bounded_however_many_endpoints_there_are() {
        let mut scraper = Scraper::new(20);
        (0..500).for_each(|n| {
            scraper.refusals.count(SeriesLabels::new("api", "c", Some(&n.to_string()), "minute"))
        });
        scraper.scrape_after(15);
        assert!(scraper.last.len() <= 20);
        assert_eq!(scraper.counted, 500);
    }
}
