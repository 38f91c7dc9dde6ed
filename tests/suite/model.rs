//! Each store against a naive model that keeps every hit, on seeded random histories.

mod fair_pools;

use std::{collections::HashMap, sync::Arc};

use jiff::{Timestamp, tz::Offset};
use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use weir::{
    counters::{Action, Counter, Extras, Fit, Op, Outcome, Plan, Reading, Store},
    limit::{CounterId, Kind, Limit, MAX_AMOUNT, Period, Rate},
    storage::Key,
};

use crate::support::{in_process::Stores, scaled};

const HISTORIES: u64 = 30;
const DAY: u64 = 86_400_000;

crate::on_each_store!(
    sliding_window,
    token_bucket,
    quota,
    pace,
    concurrent,
    mixed_kinds,
    a_give_back_never_admits_too_much
);

async fn sliding_window(stores: Stores) {
    check(&stores, windows().prop_map(|limit| vec![limit])).await;
}

async fn token_bucket(stores: Stores) {
    check(&stores, buckets().prop_map(|limit| vec![limit])).await;
}

async fn quota(stores: Stores) {
    check(&stores, quotas().prop_map(|limit| vec![limit])).await;
}

async fn pace(stores: Stores) {
    check(&stores, paces().prop_map(|limit| vec![limit])).await;
}

async fn concurrent(stores: Stores) {
    check(&stores, leases().prop_map(|limit| vec![limit])).await;
}

async fn mixed_kinds(stores: Stores) {
    check(
        &stores,
        prop::collection::vec(prop_oneof![3 => any_limit(), 1 => paces(), 1 => leases()], 2..5),
    )
    .await;
}

fn counts() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 1..12_u64, 3 => 12..200_000_u64, 1 => 1..=MAX_AMOUNT, 1 => MAX_AMOUNT - 9..=MAX_AMOUNT]
}

fn lengths() -> impl Strategy<Value = Period> {
    prop_oneof![Just(1_000), Just(60_000), Just(DAY), 1..5_000_u64, 1..40 * DAY]
        .prop_map(Period::Fixed)
}

fn limit(kind: Kind, count: u64, period: Period) -> Limit {
    Limit { kind, rate: Rate { count, period } }
}

fn windows() -> impl Strategy<Value = Limit> {
    (counts(), lengths()).prop_map(|(count, period)| limit(Kind::SlidingWindow, count, period))
}

fn buckets() -> impl Strategy<Value = Limit> {
    (counts(), lengths(), 1..80_u64).prop_map(|(count, period, eighths)| {
        limit(
            Kind::TokenBucket { burst: (count * eighths / 8).clamp(1, MAX_AMOUNT) },
            count,
            period,
        )
    })
}

fn quotas() -> impl Strategy<Value = Limit> {
    let fixed = [1_000, 15 * 60_000, DAY, 7 * DAY].map(Period::Fixed);
    let periods = prop::sample::select([&fixed[..], &[1, 3, 12].map(Period::Months)].concat());
    (counts(), periods).prop_map(|(count, period)| limit(Kind::Quota, count, period))
}

fn paces() -> impl Strategy<Value = Limit> {
    (1..200_u64, lengths(), 0..3_u64).prop_map(|(count, period, periods)| {
        limit(Kind::Pace { queue: count * periods }, count, period)
    })
}

fn leases() -> impl Strategy<Value = Limit> {
    (1..6_u64, lengths()).prop_map(|(count, period)| limit(Kind::Concurrent, count, period))
}

/// Those that count amounts and nothing else.
fn any_limit() -> impl Strategy<Value = Limit> {
    prop_oneof![windows(), buckets(), quotas()]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CallKind {
    Ask,
    Look,
    /// Also releases the lease.
    Refund,
    /// Into debt. Also releases the lease.
    Spend,
}

/// Amounts and waits are in 4,096ths of a limit's size and period, so that all sizes get filled.
#[derive(Clone, Debug)]
enum Step {
    Wait { limit: prop::sample::Index, share: u64 },
    Call { kind: CallKind, share: u64, lease: u8 },
    Resize { limit: prop::sample::Index, share: u64 },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let shares = || prop_oneof![6 => 0..150_u64, 3 => 0..1_500_u64, 1 => 0..5_000_u64];
    let actions = prop_oneof![12 => Just(CallKind::Ask), 1 => Just(CallKind::Look), 1 => Just(CallKind::Refund), 1 => Just(CallKind::Spend)];
    let step = prop_oneof![
        10 => (any::<prop::sample::Index>(), shares()).prop_map(|(limit, share)| Step::Wait { limit, share }),
        20 => (actions, shares(), 0..8_u8).prop_map(|(kind, share, lease)| Step::Call { kind, share, lease }),
        1 => (any::<prop::sample::Index>(), 2_000..6_000_u64).prop_map(|(limit, share)| Step::Resize { limit, share }),
    ];
    prop::collection::vec(step, 40..160)
}

fn share_of(whole: u64, share: u64) -> u64 {
    (u128::from(whole) * u128::from(share) / 4096).max(1) as u64
}

/// The same values on every run.
fn samples<T: std::fmt::Debug>(strategy: impl Strategy<Value = T>, count: usize) -> Vec<T> {
    let mut runner = TestRunner::new_with_rng(
        Config::default(),
        TestRng::deterministic_rng(RngAlgorithm::ChaCha),
    );
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[derive(Clone, Copy)]
struct Hit {
    at: u64,
    /// A refund from a bucket is negative.
    amount: i128,
    /// A bucket's, from then on.
    refill: u64,
}

struct Model {
    counter: Counter,
    /// Oldest first.
    hits: Vec<Hit>,
    /// The place in `hits` of each lease's latest.
    leases: HashMap<u8, usize>,
}

impl Model {
    fn new(key: Key, name: &str, limit: Limit) -> Self {
        let id = CounterId::new(name, &limit);
        let counter = Counter::new(key, id, limit, Op::Take, 0);
        Self { counter, hits: Vec::new(), leases: HashMap::new() }
    }

    fn is_bucket(&self) -> bool {
        matches!(self.counter.limit.kind, Kind::TokenBucket { .. } | Kind::Pace { .. })
    }

    fn counter_for(&self, kind: CallKind, share: u64, lease: u8) -> Counter {
        let Counter { key, limit, .. } = self.counter;
        let op = match (kind, limit.kind) {
            (CallKind::Ask | CallKind::Look, _) => Op::Take,
            (_, Kind::Concurrent) => Op::Release,
            (CallKind::Refund, _) => Op::Refund,
            (CallKind::Spend, _) => Op::Record,
        };
        let amount = share_of(limit.size(), share);
        let (amount, extras) = match limit.kind {
            Kind::Concurrent => (
                1,
                Some(Extras {
                    receipt_key: Some(key.beside([key.as_str(), &lease.to_string()])),
                    ..Extras::default()
                }),
            ),
            Kind::Pace { .. } => {
                (amount, Some(Extras { max_delay: u64::MAX, ..Extras::default() }))
            }
            _ => (amount, None),
        };
        // Debt stops at the largest amount, which a test of its own shows.
        let amount = if op == Op::Record && limit.size() > MAX_AMOUNT >> 10 { 0 } else { amount };
        Counter { op, amount, extras: extras.map(Box::new), ..self.counter.clone() }
    }

    /// A bucket's, in tokens times its period, so that nothing is rounded.
    fn owed(&self, now: u64) -> u128 {
        let length = i128::from(self.counter.limit.rate.period.length());
        let end = Hit { at: now, amount: 0, refill: 0 };
        let (mut owed, mut last) = (0_i128, Hit { at: 0, ..end });
        for &hit in self.hits.iter().chain([&end]) {
            owed = (owed - i128::from(hit.at - last.at) * i128::from(last.refill)).max(0);
            (owed, last) = ((owed + hit.amount * length).max(0), hit);
        }
        owed as u128
    }

    /// The least and the most that may count as used. They differ for windows and leases, which
    /// may come back 1/32 of their length late.
    fn used(&self, now: u64) -> (u64, u64) {
        let Limit { kind, rate } = self.counter.limit;
        let length = rate.period.length();
        let sum = |counts: &dyn Fn(u64) -> bool| {
            self.hits.iter().filter(|hit| counts(hit.at)).map(|hit| hit.amount).sum::<i128>() as u64
        };
        let exactly = |used| (used, used);
        match kind {
            Kind::SlidingWindow | Kind::Concurrent => {
                (sum(&|at| at + length > now), sum(&|at| at + length + length / 32 > now))
            }
            Kind::Quota => exactly(sum(&|at| {
                period_number(rate.period, at) == period_number(rate.period, now)
            })),
            Kind::TokenBucket { .. } | Kind::Pace { .. } => {
                exactly(self.owed(now).div_ceil(length.into()) as u64)
            }
        }
    }

    fn held(&self, lease: u8, now: u64) -> Option<usize> {
        let length = self.counter.limit.rate.period.length();
        self.leases
            .get(&lease)
            .copied()
            .filter(|&place| self.hits[place].amount > 0 && self.hits[place].at + length > now)
    }

    fn add(&mut self, at: u64, amount: i128) {
        self.hits.push(Hit { at, amount, refill: self.counter.limit.rate.count });
    }

    fn apply(&mut self, counter: &Counter, lease: u8, now: u64) {
        if let Some(place) = self.held(lease, now) {
            self.hits[place].amount = 0;
        }
        let mut amount = i128::from(counter.amount);
        match counter.op {
            Op::Tally | Op::Clear | Op::Restore | Op::PutBack | Op::Keep => {
                unreachable!("no history has them")
            }
            Op::Take if counter.limit.kind == Kind::Concurrent => {
                self.leases.insert(lease, self.hits.len());
                self.add(now, 1);
            }
            Op::Take | Op::Record => self.add(now, amount),
            Op::Refund if self.is_bucket() => self.add(now, -amount),
            Op::Refund => {
                for hit in self.hits.iter_mut().rev() {
                    let taken = amount.min(hit.amount);
                    (hit.amount, amount) = (hit.amount - taken, amount - taken);
                }
            }
            Op::Release | Op::Check => {}
        }
    }

    fn check_answer(&self, counter: &Counter, reading: &Reading, lease: u8, now: u64, place: &str) {
        let (size, (least, most)) = (counter.limit.size(), self.used(now));
        match reading.fit {
            fit if !counter.op.asks() || self.held(lease, now).is_some() => {
                assert_eq!(fit, Fit::Now, "{place}")
            }
            Fit::Now => assert!(least + counter.amount <= size, "above the limit at {place}"),
            Fit::After(_) => assert!(
                most + counter.amount > size && counter.amount <= size,
                "refused at {place}"
            ),
            Fit::Never => assert!(counter.amount > size, "never at {place}"),
        }
    }

    /// A bucket also gets another rate. That counts from the bucket's last charge, so there is one
    /// just before and one just after.
    async fn resize(&mut self, store: &Store, share: u64, now: u64) {
        let changes_rate = self.is_bucket() && self.counter.limit.size() < MAX_AMOUNT >> 10;
        let scale = |number: &mut u64| *number = share_of(*number, share).min(MAX_AMOUNT);
        for before in [true, false] {
            if changes_rate {
                apply(
                    store,
                    Action::Apply,
                    &[Counter { op: Op::Record, amount: 1, ..self.counter.clone() }],
                )
                .await;
                self.add(now, 1);
            }
            let Limit { kind, rate } = &mut self.counter.limit;
            if before && let Kind::TokenBucket { burst: size } | Kind::Pace { queue: size } = kind {
                scale(size);
            }
            if before && (changes_rate || !matches!(kind, Kind::TokenBucket { .. })) {
                scale(&mut rate.count);
            }
        }
    }
}

fn period_number(period: Period, at: u64) -> i64 {
    let date = Offset::UTC.to_datetime(Timestamp::from_millisecond(at as i64).unwrap()).date();
    match period {
        Period::Months(months) => {
            i64::from(date.year()) * 12 + i64::from(date.month() - 1) / months as i64
        }
        Period::Fixed(length) if length == 7 * DAY => {
            i64::from(date.iso_week_date().year()) * 100 + i64::from(date.iso_week_date().week())
        }
        Period::Fixed(length) => (at / length) as i64,
    }
}

async fn apply(store: &Store, action: Action, counters: &[Counter]) -> Outcome {
    store.apply(Arc::new(Plan::new(action, counters.to_vec(), None)), None).await.unwrap()
}

async fn check(stores: &Stores, limits: impl Strategy<Value = Vec<Limit>>) {
    let (store, start) = (stores.open(), stores.now());
    let (mut allowed, mut made_to_wait) = (0, 0);
    let histories = samples((limits, steps()), scaled(HISTORIES) as usize);
    for (history, (limits, steps)) in histories.into_iter().enumerate() {
        stores.set_time(start + 7_919 * history as u64);
        // In the client's key, beside it, and in slots of their own.
        let name = history.to_string();
        let client = Key::new([&*name]);
        let keys = [client, Key::new([&name, "pool"]), client, client.beside(["per"])];
        let models = limits.iter().zip(keys).enumerate();
        let mut models: Vec<Model> =
            models.map(|(n, (&limit, key))| Model::new(key, &n.to_string(), limit)).collect();

        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Wait { limit, share } => {
                    stores.wait(share_of(limit.get(&limits).rate.period.length(), share))
                }
                Step::Resize { limit, share } => {
                    limit.get_mut(&mut models).resize(&store, share, stores.now()).await
                }
                Step::Call { kind, share, lease } => {
                    let place = format!(
                        "history {history}, step {number}: {kind:?} of {share}/4096 on {limits:?}"
                    );
                    match check_call(stores, &store, &mut models, (kind, share, lease), &place)
                        .await
                    {
                        Fit::Now => allowed += 1,
                        Fit::After(_) => made_to_wait += 1,
                        Fit::Never => {}
                    }
                }
            }
        }
    }
    assert!(
        allowed > 500 && made_to_wait > 100,
        "too tame: {allowed} allowed, {made_to_wait} made to wait"
    );
}

async fn check_call(
    stores: &Stores,
    store: &Store,
    models: &mut [Model],
    (kind, share, lease): (CallKind, u64, u8),
    place: &str,
) -> Fit {
    let now = stores.now();
    let for_kind =
        |kind| models.iter().map(|model| model.counter_for(kind, share, lease)).collect::<Vec<_>>();
    let (asked, counters) = (for_kind(kind), for_kind(CallKind::Look));
    // On a Cluster, a call that a pool refuses may still have renewed its lease. So renew it first.
    for (model, counter) in models
        .iter_mut()
        .zip(&asked)
        .filter(|(model, _)| kind == CallKind::Ask && model.held(lease, now).is_some())
    {
        assert!(apply(store, Action::Apply, std::slice::from_ref(counter)).await.fits(), "{place}");
        model.apply(counter, lease, now);
    }
    let before = apply(store, Action::Look, &counters).await;
    let outcome =
        apply(store, if kind == CallKind::Look { Action::Look } else { Action::Apply }, &asked)
            .await;

    for ((model, counter), reading) in models.iter_mut().zip(&asked).zip(&outcome.readings) {
        model.check_answer(counter, reading, lease, now, place);
        if outcome.fits()
            && counter.op == Op::Take
            && matches!(counter.limit.kind, Kind::Pace { .. })
        {
            let turn = model.owed(now).div_ceil(counter.limit.rate.count.into());
            assert_eq!(u128::from(reading.delay), turn, "out of turn at {place}");
        }
        if outcome.fits() && kind != CallKind::Look {
            model.apply(counter, lease, now);
        }
        let (least, most) = model.used(now);
        assert!(
            (least..=most).contains(&reading.used),
            "{reading:?} is not {least}..={most} at {place}"
        );
    }

    let fit = outcome.readings.iter().map(|reading| reading.fit).max().unwrap();
    if fit != Fit::Now {
        let used = |outcome: Outcome| {
            outcome.readings.iter().map(|reading| reading.used).collect::<Vec<_>>()
        };
        assert_eq!(
            used(apply(store, Action::Look, &counters).await),
            used(before),
            "a refusal cost at {place}"
        );
    }
    // A look changes nothing, so the test may visit the future and come back.
    let look_after = async |wait: u64| {
        stores.set_time(now + wait);
        apply(store, Action::Look, &counters).await
    };
    // A lease that is held now may end during the wait, and then needs a place of its own.
    if let (Fit::After(wait), false) =
        (fit, models.iter().any(|model| model.held(lease, now).is_some()))
    {
        assert!(!look_after(wait - 1).await.fits(), "the wait is too long at {place}");
        assert!(look_after(wait).await.fits(), "the wait is too short at {place}");
    }
    if let full_in @ 1.. = outcome.readings[0].full_in {
        assert_ne!(look_after(full_in - 1).await.readings[0].used, 0, "full early at {place}");
        assert_eq!(look_after(full_in).await.readings[0].used, 0, "full late at {place}");
    }
    stores.set_time(now);
    fit
}

/// Time passes and others are charged between a charge and its give-back.
async fn a_give_back_never_admits_too_much(stores: Stores) {
    let store = stores.open();
    let pauses = prop_oneof![Just(0), 0..200_u64, 0..5_000_u64];
    let cases = (any_limit(), prop::array::uniform3((0..1_300_u64, pauses)));
    let start = stores.now();
    for (case, (limit, moves)) in samples(cases, 600).into_iter().enumerate() {
        stores.set_time(start);
        let mut model = Model::new(Key::new([&*case.to_string()]), "limit", limit);
        let mut undo = None;
        for (number, (share, pause)) in moves.into_iter().enumerate() {
            let counter =
                Counter { amount: share_of(limit.size(), share), ..model.counter.clone() };
            let outcome = apply(&store, Action::Apply, std::slice::from_ref(&counter)).await;
            match (outcome.fits(), number) {
                (true, 1) => undo = Some((counter, outcome)),
                (true, _) => model.add(stores.now(), counter.amount.into()),
                (false, _) => {}
            }
            stores.wait(if pause == 0 { 0 } else { share_of(limit.rate.period.length(), pause) });
        }
        let Some((counter, charge)) = undo else { continue };
        let at_once = charge.readings[0].at == stores.now();
        let used =
            apply(&store, Action::GiveBack(Box::new(charge)), std::slice::from_ref(&counter))
                .await
                .readings[0]
                .used;

        let (least, most) = model.used(stores.now());
        let most = if model.is_bucket() && !at_once { most + counter.amount } else { most };
        assert!(
            (least..=most).contains(&used),
            "case {case}: {used} is not {least}..={most} on {limit:?}, {moves:?}"
        );
    }
}
