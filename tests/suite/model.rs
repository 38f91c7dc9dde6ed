//! Each store against a naive model that keeps every hit, on seeded random histories.

use jiff::{Timestamp, tz::Offset};
use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use weir::{
    limit::{CounterId, Kind, Limit, MAX_AMOUNT, Period, Rate},
    store::{Action, Counter, Fit, Key, Outcome, Plan, Store},
};

use crate::support::in_process::Stores;

const HISTORIES: usize = 60;
const DAY: u64 = 86_400_000;

crate::on_each_store!(
    sliding_window,
    token_bucket,
    quota,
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

async fn mixed_kinds(stores: Stores) {
    check(&stores, prop::collection::vec(any_limit(), 2..5)).await;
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

fn any_limit() -> impl Strategy<Value = Limit> {
    prop_oneof![windows(), buckets(), quotas()]
}

/// Amounts and waits are in 4,096ths of a limit's size and period, so that all sizes get filled.
#[derive(Clone, Debug)]
enum Step {
    Wait { limit: prop::sample::Index, share: u64 },
    Call { action: Action, share: u64 },
    Resize { limit: prop::sample::Index, share: u64 },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let shares = || prop_oneof![6 => 0..150_u64, 3 => 0..1_500_u64, 1 => 0..5_000_u64];
    let actions =
        prop_oneof![12 => Just(Action::Charge), 1 => Just(Action::Look), 1 => Just(Action::Refund)];
    let step = prop_oneof![
        10 => (any::<prop::sample::Index>(), shares()).prop_map(|(limit, share)| Step::Wait { limit, share }),
        20 => (actions, shares()).prop_map(|(action, share)| Step::Call { action, share }),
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

struct Model {
    counter: Counter,
    /// Times and amounts, oldest first. A refund from a bucket is negative.
    hits: Vec<(u64, i128)>,
}

impl Model {
    fn new(key: Key, name: &str, limit: Limit) -> Self {
        Self {
            counter: Counter { key, id: CounterId::new(name, &limit), limit, amount: 0 },
            hits: Vec::new(),
        }
    }

    /// The least and the most that may count as used. They differ only for a window, whose hits
    /// may come back 1/32 of it late.
    fn used(&self, now: u64) -> (u64, u64) {
        let Limit { kind, rate } = self.counter.limit;
        let length = rate.period.length();
        let sum = |counts: &dyn Fn(u64) -> bool| {
            self.hits.iter().filter(|hit| counts(hit.0)).map(|hit| hit.1).sum::<i128>() as u64
        };
        match kind {
            Kind::SlidingWindow => {
                (sum(&|at| at + length > now), sum(&|at| at + length + length / 32 > now))
            }
            Kind::Quota => {
                let used =
                    sum(&|at| period_number(rate.period, at) == period_number(rate.period, now));
                (used, used)
            }
            Kind::TokenBucket { .. } => {
                // In tokens times `length`, so that nothing is rounded.
                let (mut owed, mut then) = (0_i128, 0);
                for &(at, amount) in self.hits.iter().chain([&(now, 0)]) {
                    owed = (owed - i128::from(at - then) * i128::from(rate.count)).max(0);
                    (owed, then) = ((owed + amount * i128::from(length)).max(0), at);
                }
                let used = (owed as u128).div_ceil(length.into()) as u64;
                (used, used)
            }
        }
    }

    fn refund(&mut self, now: u64, amount: u64) {
        let mut left = i128::from(amount);
        if matches!(self.counter.limit.kind, Kind::TokenBucket { .. }) {
            return self.hits.push((now, -left));
        }
        for (_, hits) in self.hits.iter_mut().rev() {
            let taken = left.min(*hits);
            (*hits, left) = (*hits - taken, left - taken);
        }
    }

    fn resize(&mut self, share: u64) {
        let Limit { kind, rate } = &mut self.counter.limit;
        let size = if let Kind::TokenBucket { burst } = kind { burst } else { &mut rate.count };
        *size = share_of(*size, share).min(MAX_AMOUNT);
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
    store.apply(Plan { action, counters: counters.to_vec() }, None).await.unwrap()
}

async fn check(stores: &Stores, limits: impl Strategy<Value = Vec<Limit>>) {
    let (store, start) = (stores.open(), stores.now());
    let (mut allowed, mut made_to_wait) = (0, 0);
    for (history, (limits, steps)) in samples((limits, steps()), HISTORIES).into_iter().enumerate()
    {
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
                Step::Resize { limit, share } => limit.get_mut(&mut models).resize(share),
                Step::Call { action, share } => {
                    let place = format!(
                        "history {history}, step {number}: {action:?} of {share}/4096 on {limits:?}"
                    );
                    match check_call(stores, &store, &mut models, action, share, &place).await {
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
    action: Action,
    share: u64,
    place: &str,
) -> Fit {
    let now = stores.now();
    let with_amount = |model: &Model| Counter {
        amount: share_of(model.counter.limit.size(), share),
        ..model.counter
    };
    let counters: Vec<Counter> = models.iter().map(with_amount).collect();
    let before = apply(store, Action::Look, &counters).await;
    let outcome = apply(store, action.clone(), &counters).await;

    for ((model, counter), reading) in models.iter_mut().zip(&counters).zip(&outcome.readings) {
        let (size, (least, most)) = (counter.limit.size(), model.used(now));
        match (&action, reading.fit) {
            (Action::Refund, fit) => assert_eq!(fit, Fit::Now, "{place}"),
            (_, Fit::Now) => assert!(least + counter.amount <= size, "above the limit at {place}"),
            (_, Fit::After(_)) => assert!(
                most + counter.amount > size && counter.amount <= size,
                "refused at {place}"
            ),
            (_, Fit::Never) => assert!(counter.amount > size, "never at {place}"),
        }
        match action {
            Action::Charge if outcome.fits() => model.hits.push((now, counter.amount.into())),
            Action::Refund => model.refund(now, counter.amount),
            _ => {}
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
    if let Fit::After(wait) = fit {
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
            let counter = Counter { amount: share_of(limit.size(), share), ..model.counter };
            let outcome = apply(&store, Action::Charge, &[counter]).await;
            match (outcome.fits(), number) {
                (true, 1) => undo = Some((counter, outcome)),
                (true, _) => model.hits.push((stores.now(), counter.amount.into())),
                (false, _) => {}
            }
            stores.wait(if pause == 0 { 0 } else { share_of(limit.rate.period.length(), pause) });
        }
        let Some((counter, charge)) = undo else { continue };
        let at_once = charge.now == stores.now();
        let used =
            apply(&store, Action::GiveBack(Box::new(charge)), &[counter]).await.readings[0].used;

        let (least, most) = model.used(stores.now());
        let is_bucket = matches!(limit.kind, Kind::TokenBucket { .. });
        let most = if is_bucket && !at_once { most + counter.amount } else { most };
        assert!(
            (least..=most).contains(&used),
            "case {case}: {used} is not {least}..={most} on {limit:?}, {moves:?}"
        );
    }
}
