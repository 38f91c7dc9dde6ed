//! What a fair pool promises, for each kind of pool and each period from a second to a month.

use std::sync::Arc;

use fastrand::Rng;
use itertools::{Itertools, iproduct};
use weir::{
    counters::{Action, Counter, Extras, Fit, Plan, Store},
    limit::{Calendar, Kind, Period},
    storage::Key,
};

use super::{DAY, Model, limit};
use crate::support::in_process::Stores;

crate::on_each_store!(
    no_burst_takes_the_share_of_a_client_that_has_called,
    steady_use_below_a_share_is_never_refused,
    a_pool_under_steady_demand_is_nine_tenths_used,
);

/// The part of a pool that the manual says is divided into shares.
const SHARED: f64 = 0.9;
/// A burst sends so many calls at a time, until one is refused.
const BATCH: usize = 8;

/// One pool, and the model of its limit, which each answer must also satisfy.
struct Pool<'a> {
    stores: &'a Stores,
    store: Store,
    model: Model,
    /// The start of the first period, and its length.
    start: u64,
    period: u64,
    /// By client.
    weights: Vec<u64>,
    random: Rng,
    place: String,
}

/// A new pool of each kind and period, with a seeded size and seeded clients.
fn pools(stores: &Stores) -> impl Iterator<Item = Pool<'_>> {
    let (periods, today) = ([1_000, 60_000, 3_600_000, DAY, 31 * DAY], stores.now());
    iproduct!(0..3, periods).zip(0..).map(move |((kind, length), seed)| {
        let mut random = Rng::with_seed(seed);
        let count = random.u64(200..400);
        let kind = [Kind::SlidingWindow, Kind::TokenBucket { burst: count }, Kind::Quota][kind];
        let is_monthly = kind == Kind::Quota && length > DAY;
        let period = if is_monthly { Period::Months(1) } else { Period::Fixed(length) };
        let first = Calendar::default().around(period, today);
        let weights = (0..random.usize(2..7)).map(|_| [1, 1, 3][random.usize(..3)]).collect_vec();
        let limit = limit(kind, count, period);
        stores.set_time(first.start);
        Pool {
            stores,
            store: stores.open(),
            model: Model::new(Key::new([&*seed.to_string()]), "pool", limit),
            start: first.start,
            period: first.end - first.start,
            place: format!("{limit:?} with weights {weights:?}"),
            weights,
            random,
        }
    })
}

impl Pool<'_> {
    fn size(&self) -> u64 {
        self.model.counter.limit.size()
    }

    fn share(&self, client: usize) -> f64 {
        let all: u64 = self.weights.iter().sum();
        self.size() as f64 * SHARED * self.weights[client] as f64 / all as f64
    }

    /// Moves the clock to so many periods after the start.
    fn go_to(&self, periods: f64) {
        self.stores.set_time(self.start + (periods * self.period as f64) as u64);
    }

    async fn send(&self, action: Action, client: usize, amount: u64) -> Fit {
        let extras = Extras {
            client_key: Some(self.model.counter.key.beside([&*client.to_string()])),
            weight: self.weights[client],
            ..Extras::default()
        };
        let counter = Counter { amount, extras: Some(extras.into()), ..self.model.counter.clone() };
        let plan = Plan::new(action, vec![counter], None);
        self.store.apply(Arc::new(plan), None).await.unwrap().readings[0].fit
    }

    /// Returns how many of so many calls pass, and stops at the first refusal.
    async fn burst(&mut self, client: usize, calls: u64) -> u64 {
        let mut passed = 0;
        for batch in (0..calls).collect_vec().chunks(BATCH) {
            let sent = batch.iter().map(|_| self.send(Action::Apply, client, 1));
            let fits = futures_util::future::join_all(sent).await;
            passed += fits.iter().filter(|&&fit| fit == Fit::Now).count() as u64;
            if fits.iter().any(|&fit| fit != Fit::Now) {
                break;
            }
        }
        let now = self.stores.now();
        self.model.add(now, passed.into());
        assert!(self.model.used(now).0 <= self.size(), "above the limit: {}", self.place);
        passed
    }

    async fn flood(&mut self, client: usize) -> u64 {
        self.burst(client, self.size()).await
    }

    /// A call of a random size that is told to wait must pass after that wait.
    async fn check_wait(&mut self, client: usize) {
        let amount = [1, 3, self.size() / 10, self.size() / 2, self.size()];
        let (amount, now) = (amount[self.random.usize(..amount.len())], self.stores.now());
        if let Fit::After(wait) = self.send(Action::Look, client, amount).await {
            self.stores.set_time(now + wait);
            let fit = self.send(Action::Look, client, amount).await;
            assert_eq!(fit, Fit::Now, "{amount} after {wait} ms: {}", self.place);
            self.stores.set_time(now);
        }
    }
}

/// The others flood one after another, some of them as newcomers.
async fn no_burst_takes_the_share_of_a_client_that_has_called(stores: Stores) {
    for mut pool in pools(&stores) {
        let moment = pool.random.f64();
        pool.go_to(moment);
        let clients = pool.weights.len();
        let quiet = pool.random.usize(1..clients);
        for client in 0..pool.random.usize(quiet..=clients) {
            assert_eq!(pool.burst(client, 1).await, 1, "{}", pool.place);
        }
        for client in quiet..clients {
            assert!(pool.flood(client).await > 0, "a newcomer found no room: {}", pool.place);
            pool.check_wait(client).await;
        }
        for client in 0..quiet {
            // One call is made already, and whole calls do not fill a share exactly.
            let (taken, share) = (pool.flood(client).await, pool.share(client));
            assert!(taken as f64 >= share * 0.98 - 2.0, "{taken} of {share}: {}", pool.place);
        }
    }
}

/// The first client is steady and the last one floods. Each of the others is steady or bursts.
async fn steady_use_below_a_share_is_never_refused(stores: Stores) {
    const PERIODS: f64 = 3.0;
    enum Does {
        CallSteadily,
        StayListed,
        Flood,
    }
    for mut pool in pools(&stores) {
        let (clients, mut events) = (pool.weights.len(), Vec::new());
        for client in 0..clients {
            let every = |gap: f64, from: f64| {
                let times = (0..).map(move |step| from + f64::from(step) * gap);
                times.take_while(|&time| time < PERIODS)
            };
            // Each is quiet at first, so that its share is lent before it wants it.
            let from = 1.0 + pool.random.f64();
            let quiet = every(0.5, 0.0).take_while(|&time| time < from - 0.1);
            events.extend(quiet.map(|time| (time, client, Does::StayListed)));
            if client == clients - 1 {
                events.extend(every(0.02, 0.5).map(|time| (time, client, Does::Flood)));
            } else if client == 0 || pool.random.bool() {
                let part = [0.99, 0.4 + pool.random.f64() / 2.0][pool.random.usize(..2)];
                let times = every(1.0 / (pool.share(client) * part), from);
                events.extend(times.map(|time| (time, client, Does::CallSteadily)));
            } else {
                events.extend(every(0.4, from).map(|time| (time, client, Does::Flood)));
            }
        }
        events.sort_by(|one, other| one.0.total_cmp(&other.0));
        for (time, client, does) in events {
            pool.go_to(time);
            match does {
                Does::CallSteadily => {
                    let passed = pool.burst(client, 1).await;
                    assert_eq!(passed, 1, "client {client} at {time}: {}", pool.place);
                }
                Does::StayListed => _ = pool.burst(client, 1).await,
                Does::Flood => {
                    pool.flood(client).await;
                    pool.check_wait(client).await;
                }
            }
        }
    }
}

/// Some clients flood throughout, and the others only call now and then.
async fn a_pool_under_steady_demand_is_nine_tenths_used(stores: Stores) {
    for mut pool in pools(&stores) {
        let floods = pool.random.usize(1..=2);
        let (clients, ticks) = (pool.random.usize(floods..=pool.weights.len()), 40);
        let mut used = 0;
        for period in 0..3 {
            // Months differ in length.
            if let Period::Months(_) = pool.model.counter.limit.rate.period {
                let month = Calendar::default().around(Period::Months(1), pool.start);
                pool.period = month.end - month.start;
            }
            for (tick, client) in iproduct!(0..ticks, 0..clients) {
                pool.go_to(f64::from(tick) / f64::from(ticks));
                if client < floods {
                    used += pool.flood(client).await;
                } else if tick % 20 == 0 {
                    used += pool.burst(client, 1).await;
                }
            }
            assert!(used * 10 >= pool.size() * 9, "{used} in period {period}: {}", pool.place);
            pool.start += pool.period;
            // A bucket that gave more than its refill wastes nothing while it makes up for that.
            used = if pool.model.is_bucket() { used.saturating_sub(pool.size()) } else { 0 };
        }
    }
}
