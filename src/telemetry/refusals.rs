//! Refusals by client, in bounded room.
//!
//! A refusal with no series yet waits until the next scrape, when the heaviest get the free
//! series, whole, and the rest go to `other`. What a scrape has shown is never moved, so no
//! series goes down and Prometheus counts each refusal once. The exporter's own counters can be
//! neither bounded nor removed, so these are kept here.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use itertools::Itertools;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use parking_lot::Mutex;

use super::{NONE, quoted};
use crate::activity::lighter_half;

pub const OTHER: &str = "other";
pub const MIN_SERIES: usize = 10;

/// With fewer refusals between two scrapes, a newcomer is light: it leaves the last quarter of
/// the series free, and displaces none.
const HEAVY: u64 = 10;
/// A series that stands still this long gives up its place.
const IDLE: Duration = Duration::from_secs(3600);
/// A series' weight is its refusals, each counting half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// For each series that there is room for.
const WAITING_PER_SERIES: usize = 8;

/// The labels of one series.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Refusal {
    domain: Box<str>,
    client: Box<str>,
    endpoint: Box<str>,
    limit: Box<str>,
}

impl Refusal {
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
    shown: u64,
    /// Since the last scrape.
    fresh: u64,
    weight: f64,
    last_rise: Instant,
}

pub struct Refusals {
    name: &'static str,
    help: &'static str,
    table: Mutex<Table>,
}

struct Table {
    series: HashMap<Refusal, Series>,
    max_series: usize,
    waiting: HashMap<Refusal, u64>,
    others: Others,
    last_scrape: Option<Instant>,
}

/// The `client="other"` series. They are never dropped.
struct Others {
    counts: BTreeMap<Refusal, u64>,
    max: usize,
}

impl Others {
    fn add(&mut self, refusal: Refusal, count: u64) {
        let mut labels = Refusal { client: OTHER.into(), ..refusal };
        if self.counts.len() + 1 >= self.max && !self.counts.contains_key(&labels) {
            labels = Refusal::new(OTHER, OTHER, Some(OTHER), OTHER);
        }
        *self.counts.entry(labels).or_default() += count;
    }
}

impl Refusals {
    /// A tenth of `max_series` is set aside for `other`.
    pub(super) fn new(name: &'static str, help: &'static str, max_series: usize) -> Self {
        let for_others = max_series.max(MIN_SERIES).div_ceil(10).max(2);
        let table = Mutex::new(Table {
            series: HashMap::default(),
            max_series: max_series.max(MIN_SERIES) - for_others,
            waiting: HashMap::default(),
            others: Others { counts: BTreeMap::new(), max: for_others },
            last_scrape: None,
        });
        Self { name, help, table }
    }

    pub fn count(&self, refusal: Refusal) {
        let mut table = self.table.lock();
        if let Some(series) = table.series.get_mut(&refusal) {
            series.fresh += 1;
            return;
        }
        if table.waiting.len() >= table.max_series * WAITING_PER_SERIES {
            table.dismiss_lighter_half();
        }
        *table.waiting.entry(refusal).or_default() += 1;
    }

    pub(super) fn render(&self, page: &mut String, now: Instant) {
        let help = format!("{}, by client. Clients past the bound are `other`.", self.help);
        write_help_line(page, self.name, None, None, &help);
        write_type_line(page, self.name, None, None, "counter");
        let counts = self.table.lock().scrape(now);
        page.extend(counts.iter().sorted().map(|(refusal, count)| refusal.line(self.name, *count)));
    }
}

impl Table {
    fn dismiss_lighter_half(&mut self) {
        for (refusal, count) in lighter_half(&mut self.waiting) {
            self.others.add(refusal, count);
        }
    }

    fn scrape(&mut self, now: Instant) -> Vec<(Refusal, u64)> {
        let since = self.last_scrape.replace(now).map(|then| now - then).unwrap_or_default();
        let decay = 0.5_f64.powf(since.div_duration_f64(HALF_LIFE));
        self.series.retain(|_, series| {
            series.weight = series.weight * decay + series.fresh as f64;
            if series.fresh > 0 {
                series.last_rise = now;
            }
            now - series.last_rise < IDLE
        });
        self.seat_newcomers(now);

        let series = self.series.iter_mut().map(|(refusal, series)| {
            series.shown += mem::take(&mut series.fresh);
            (refusal.clone(), series.shown)
        });
        series.chain(self.others.counts.clone()).collect()
    }

    fn seat_newcomers(&mut self, now: Instant) {
        let weights = self.series.iter().map(|(refusal, series)| (series.weight, refusal.clone()));
        let mut lightest_first = weights.sorted_by(|a, b| a.0.total_cmp(&b.0)).peekable();

        for (refusal, count) in self.waiting.drain().sorted_by_key(|&(_, count)| Reverse(count)) {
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
                    refusal,
                    Series { shown: 0, fresh: count, weight: count as f64, last_rise: now },
                );
            } else {
                self.others.add(refusal, count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds up each series' rises, as Prometheus's `increase` does.
    struct Scraper {
        refusals: Refusals,
        now: Instant,
        last: HashMap<Refusal, u64>,
        counted: u64,
    }

    impl Scraper {
        fn new(max_series: usize) -> Self {
            Self {
                refusals: Refusals::new("test", "Test", max_series),
                now: Instant::now(),
                last: HashMap::default(),
                counted: 0,
            }
        }

        fn refuse(&self, client: &str, times: u64) {
            (0..times)
                .for_each(|_| self.refusals.count(Refusal::new("api", client, None, "minute")));
        }

        fn scrape_after(&mut self, seconds: u64) {
            self.now += Duration::from_secs(seconds);
            let page: HashMap<_, _> =
                self.refusals.table.lock().scrape(self.now).into_iter().collect();
            for (refusal, count) in &page {
                self.counted += count
                    .checked_sub(*self.last.get(refusal).unwrap_or(&0))
                    .expect("a series went down");
            }
            self.last = page;
        }

        fn shown(&self, client: &str) -> Option<u64> {
            self.last.get(&Refusal::new("api", client, None, "minute")).copied()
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
                assert!(scraper.refusals.table.lock().waiting.len() <= 8_000);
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
            scraper.refusals.count(Refusal::new("api", "c", Some(&n.to_string()), "minute"))
        });
        scraper.scrape_after(15);
        assert!(scraper.last.len() <= 20);
        assert_eq!(scraper.counted, 500);
    }
}
