//! One client of a story: its limit, the calls that it makes, and what it has been promised.
//!
//! Each client has a domain of its own. Beside the limit under test, it has limits too large to
//! reach, which serve as its accounts.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{sleep, timeout};
use weir::decision::{Amounts, Ask, Call, Intent, UsageReport};

use crate::{
    faults::Trouble,
    fleet::Fleet,
    model::{Made, Model, Phase},
    redis::Shape,
};

/// What Envoy's 20 ms leave for a decision.
pub const PATIENCE: Duration = Duration::from_millis(18);
const ACCOUNTS: &str = "
  brief: 1000000000000/2s
  month: { quota: 1000000000000/month }
  day: 1000000000000/day
  tokens: { quota: 1000000000000/month, meter: tokens }";
const MOST_AT_ONCE: usize = 7;
/// A write-back of fewer hits than this is not sent again when its fate is unknown.
pub const MOST_IN_AN_UNCERTAIN_WRITE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Window,
    Bucket,
    Quota,
    Pace,
    Leases,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    None,
    Cooldown,
    Shadow,
    Pool,
    FairPool,
    /// Each call has an idempotency key.
    Named,
    /// Each call reserves tokens, which are settled through the client's next replica.
    Reserves,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Even,
    Through(usize),
}

#[derive(Debug)]
pub struct Client {
    domain: String,
    kind: Kind,
    twist: Twist,
    route: Route,
    /// The limit has room for so many calls, of `amount` hits each.
    size: u64,
    amount: u64,
    /// Its limit is for each second. Otherwise none of its usage comes back within a story.
    is_brief: bool,
    /// When the trouble begins, it turns to all replicas and calls as fast as it can.
    floods: bool,
    next_call: Cell<usize>,
    held_leases: RefCell<Vec<String>>,
    pub model: RefCell<Model>,
}

impl Client {
    pub fn random(number: usize, replicas: usize) -> Self {
        let kind =
            fastrand::choice([Kind::Window, Kind::Bucket, Kind::Quota, Kind::Pace, Kind::Leases])
                .unwrap();
        let twists: &[Twist] = match kind {
            Kind::Pace | Kind::Leases => &[Twist::None, Twist::None, Twist::Pool],
            _ => &[
                Twist::None,
                Twist::None,
                Twist::Cooldown,
                Twist::Shadow,
                Twist::Pool,
                Twist::FairPool,
                Twist::Named,
                Twist::Reserves,
            ],
        };
        let is_brief = kind == Kind::Pace || kind != Kind::Leases && fastrand::u8(..4) == 0;
        let (size, amount) = match (kind, fastrand::u8(..4)) {
            _ if is_brief => (fastrand::u64(24..60), 1),
            (Kind::Leases, _) | (_, 0) => (fastrand::u64(1..8), 1),
            (_, 1) => (fastrand::u64(8..60), 1),
            (_, 2) => (fastrand::u64(3..12), 12_000),
            _ => (125, 8_000),
        };
        Self {
            domain: format!("client-{number}-{}", fastrand::u32(..)),
            kind,
            twist: *fastrand::choice(twists).unwrap(),
            route: if fastrand::bool() {
                Route::Even
            } else {
                Route::Through(fastrand::usize(..replicas))
            },
            size,
            amount,
            is_brief,
            floods: fastrand::u8(..3) == 0,
            next_call: Cell::new(fastrand::usize(..replicas)),
            held_leases: RefCell::default(),
            model: RefCell::default(),
        }
    }

    pub fn policy(&self) -> String {
        let (count, period) = (self.size * self.amount, if self.is_brief { "s" } else { "day" });
        let limit = match self.kind {
            Kind::Window => format!("rate: {count}/{period}"),
            Kind::Bucket if self.is_brief => format!("rate: {count}/s, burst: {count}"),
            Kind::Bucket => format!("rate: {}/day, burst: {count}", self.amount),
            Kind::Quota => format!("quota: {count}/{period}"),
            Kind::Pace => format!("pace: {count}/s, queue: 1"),
            Kind::Leases => format!("concurrent: {count}, lease: 3h"),
        };
        let (section, option) = match self.twist {
            Twist::Cooldown => ("", ", cooldown: 2s"),
            Twist::Shadow => ("", ", shadow: true"),
            Twist::Pool => ("\nshared:", ""),
            Twist::FairPool => ("\nshared:", ", fair: true"),
            _ => ("", ""),
        };
        let bucket = format!("\n  bucket: {{ rate: {}/day, burst: 1000000000000 }}", self.amount);
        format!(
            "---\ndomain: {}\nlimits:{ACCOUNTS}{bucket}{section}\n  tested: {{ {limit}{option} }}\n",
            self.domain
        )
    }

    fn call<'a>(&'a self, intent: Intent<'a>) -> Call<'a> {
        let attributes = [("tenant", "acme")].into_iter().collect();
        Call { timeout: Some(PATIENCE), ..Call::new(&self.domain, attributes, intent) }
    }

    fn next_replica(&self, fleet: &Fleet, phase: Phase) -> usize {
        match self.route {
            Route::Through(replica) if phase == Phase::Before || !self.floods => replica,
            _ => self.next_call.replace(self.next_call.get() + 1) % fleet.size(),
        }
    }

    /// The replica that reports on what `replica` has admitted.
    fn reporter(&self, fleet: &Fleet, replica: usize) -> usize {
        if self.route == Route::Even { (replica + 1) % fleet.size() } else { replica }
    }

    /// Makes one call. Returns its replica and its ID, if it was admitted.
    async fn ask(&self, fleet: &Fleet, phase: Phase, may_leave: bool) -> Option<(usize, String)> {
        let (replica, id) = (self.next_replica(fleet, phase), fastrand::u64(..).to_string());
        let estimate = (self.twist == Twist::Reserves).then(|| fastrand::u64(1..100));
        let ask = Ask {
            hits: Some(self.amount),
            meters: Amounts(estimate.map(|tokens| ("tokens".into(), tokens)).into_iter().collect()),
            lease: (self.kind == Kind::Leases).then(|| id.as_str().into()),
            reservation: estimate.map(|_| id.as_str().into()),
            status: None,
        };
        let once = (self.twist == Twist::Named).then(|| id.as_str().into());
        let call = Call { idempotency_key: once, ..self.call(Intent::Ask(ask)) };
        let stays =
            Duration::from_millis(if may_leave && fastrand::u8(..20) == 0 { 3 } else { 60_000 });
        let decision = timeout(stays, fleet.decide(replica, &call)).await.ok()?.unwrap();
        let (is_admitted, is_degraded) = (decision.refused_by().is_none(), decision.is_degraded());
        let at = fleet.world.clock.local_time();
        self.model.borrow_mut().calls.push(Made { at, phase, replica, is_admitted, is_degraded });
        if let (true, Some(estimate)) = (is_admitted, estimate) {
            self.settle(fleet, self.reporter(fleet, replica), &id, estimate).await;
        }
        is_admitted.then(|| (replica, id.clone()))
    }

    async fn settle(&self, fleet: &Fleet, replica: usize, id: &str, estimate: u64) {
        sleep(Duration::from_millis(5)).await;
        let tokens = fastrand::u64(..120);
        let (spent, reservation) = (Amounts(vec![("tokens".into(), tokens)]), Some(id.into()));
        let report =
            UsageReport { spent, reservation, was_granted: true, ..UsageReport::default() };
        let call = Call {
            idempotency_key: Some(format!("settle {id}").into()),
            ..self.call(Intent::Report(report))
        };
        fleet.decide(replica, &call).await.unwrap();
        let mut model = self.model.borrow_mut();
        (model.spent, model.estimated) = (model.spent + tokens, model.estimated + estimate);
    }

    async fn release(&self, fleet: &Fleet, replica: usize, id: &str) {
        sleep(Duration::from_millis(5)).await;
        let report =
            UsageReport { release: Some(id.into()), was_granted: true, ..UsageReport::default() };
        fleet.decide(replica, &self.call(Intent::Report(report))).await.unwrap();
    }

    /// Makes so many calls, up to `at_once` of them together, and keeps any leases that it gets.
    async fn ask_many(
        &self,
        fleet: &Fleet,
        phase: Phase,
        calls: u64,
        (at_once, pause): (usize, u64),
        may_leave: bool,
    ) {
        for batch in &(0..calls).chunks(at_once) {
            let calls = join_all(batch.map(|_| self.ask(fleet, phase, may_leave)));
            let (admitted, ()) = tokio::join!(biased; calls, sleep(Duration::from_millis(pause)));
            if self.kind == Kind::Leases {
                self.held_leases
                    .borrow_mut()
                    .extend(admitted.into_iter().flatten().map(|(_, id)| id));
            }
        }
    }

    /// The pause between the calls of a client that uses three fifths of a brief limit.
    fn steady_pause(&self) -> u64 {
        (1_000 * 5 / 3_u64).div_ceil(self.size)
    }

    pub async fn before_trouble(&self, fleet: &Fleet) {
        let pause = if self.is_brief { self.steady_pause() } else { 1 };
        let calls = match self.is_brief {
            true => 2_500 / pause,
            // Fewer than three calls say too little of where a client's next hundred will go.
            false => fastrand::u64(self.size.min(3)..=self.size),
        };
        self.ask_many(fleet, Phase::Before, calls, (1, pause), false).await;
    }

    pub async fn during_trouble(&self, fleet: &Fleet, is_outage: bool) {
        let (replicas, may_leave) = (fleet.size() as u64, !is_outage);
        match (self.floods, self.is_brief) {
            (true, true) => {
                self.ask_many(fleet, Phase::During, 6 * self.size, (3, 750 / self.size), may_leave)
                    .await
            }
            (false, true) => {
                self.ask_many(fleet, Phase::During, self.size, (1, self.steady_pause()), may_leave)
                    .await
            }
            (false, false) if self.kind == Kind::Leases => self.run_jobs(fleet, is_outage).await,
            (floods, false) => {
                let calls =
                    if floods { 3 * self.size + 2 * replicas } else { self.size + replicas };
                let at_once = fastrand::usize(1..=MOST_AT_ONCE);
                let pause = if is_outage { 1 } else { 2_000 * at_once as u64 / calls };
                self.ask_many(fleet, Phase::During, calls, (at_once, pause), may_leave).await;
            }
        }
    }

    /// Renews the leases that it holds. It then frees one place, and runs one job at a time in it.
    async fn run_jobs(&self, fleet: &Fleet, is_outage: bool) {
        for id in self.held_leases.take() {
            let renewal =
                self.call(Intent::Ask(Ask { lease: Some(id.as_str().into()), ..Ask::default() }));
            let replica = self.next_replica(fleet, Phase::During);
            let refused_by = fleet.decide(replica, &renewal).await.unwrap().refused_by();
            assert_eq!(refused_by, None, "{}: a lease that is held was not renewed", self.domain);
            self.held_leases.borrow_mut().push(id.clone());
        }
        let last = self.held_leases.borrow_mut().pop().unwrap();
        let mut job = Some((self.next_call.get() + fleet.size() - 1, last));
        for _ in 0..30 {
            if let Some((replica, id)) = job {
                let replica = if let Route::Through(own) = self.route { own } else { replica };
                self.release(fleet, self.reporter(fleet, replica), &id).await;
            }
            sleep(Duration::from_millis(if is_outage { 5 } else { 50 })).await;
            job = self.ask(fleet, Phase::During, false).await;
        }
        self.held_leases.borrow_mut().extend(job.map(|(_, id)| id));
    }

    /// Goes on calling while the replicas find Redis again, one after another.
    pub async fn after_trouble(&self, fleet: &Fleet) {
        for id in self.held_leases.take() {
            self.release(fleet, self.next_replica(fleet, Phase::After), &id).await;
        }
        if self.kind != Kind::Leases {
            self.ask_many(fleet, Phase::After, 40, (2, 60), false).await;
        }
    }

    pub async fn check(&self, fleet: &Fleet, trouble: &Trouble, uncertain: u64) {
        if self.twist == Twist::Shadow {
            let model = self.model.borrow();
            assert_eq!(
                model.admitted(),
                model.calls.len() as u64,
                "{}: a shadow refused",
                self.domain
            );
        } else {
            self.check_that_it_got_no_more(fleet.size() as u64, trouble);
            // A fair pool lends what lies above a share only bit by bit.
            if trouble.is_outage() && self.twist != Twist::FairPool {
                self.check_that_it_got_what_was_left();
            }
        }
        self.check_accounts(fleet, trouble, uncertain).await;
    }

    fn check_that_it_got_what_was_left(&self) {
        let (model, name) = (self.model.borrow(), &self.domain);
        let (calls, admitted) = (model.in_phase(Phase::During), model.admitted_in(Phase::During));
        let left = self.size.saturating_sub(model.admitted_in(Phase::Before));
        match (self.floods, self.is_brief || self.kind == Kind::Leases) {
            (false, true) => {
                assert_eq!(admitted, calls.clone().count() as u64, "{name}: refused a steady call")
            }
            (false, false) => {
                assert!(admitted >= left, "{name}: got {admitted} of the {left} that were left")
            }
            (true, _) => {}
        }
        if left > 0 && !self.is_brief {
            let replicas = calls.into_group_map_by(|call| call.replica);
            let passes = replicas.values().all(|calls| calls.iter().any(|call| call.is_admitted));
            assert!(passes, "{name}: a replica admitted none of its calls");
        }
    }

    fn check_that_it_got_no_more(&self, replicas: u64, trouble: &Trouble) {
        let (model, name) = (self.model.borrow(), &self.domain);
        if self.kind == Kind::Leases && !self.floods {
            return;
        }
        // Any second may hold two of a quota's periods, or a bucket's burst and its refill.
        let (length, size) = match (self.is_brief, self.kind) {
            (true, Kind::Quota | Kind::Bucket) => (1_000, 2 * self.size),
            (true, Kind::Pace) => (1_000, self.size + replicas),
            (true, _) => (1_000, self.size),
            (false, _) => (u64::MAX, self.size),
        };
        let (got, most) = (model.most_degraded_within(length), (2 * size).max(size + replicas - 1));
        assert!(got <= most, "{name}: got {got} without Redis, above {most}");

        if self.route == Route::Even
            && !self.is_brief
            && size >= 10 * replicas
            && trouble.is_outage()
        {
            let got = model.admitted();
            assert!(got <= size * 11 / 10 + 1, "{name}: got {got} of {size} on even traffic");
        }
    }

    async fn check_accounts(&self, fleet: &Fleet, trouble: &Trouble, uncertain: u64) {
        let call = Call { timeout: None, ..self.call(Intent::Usage) };
        let usage = fleet.decide(0, &call).await.unwrap();
        let (model, name) = (self.model.borrow(), &self.domain);
        assert!(!usage.is_degraded(), "{name}: Redis does not decide again");
        let has_pool = matches!(self.twist, Twist::Pool | Twist::FairPool)
            && fleet.world.shape != Shape::Single;
        for state in &usage.limits {
            let (account, charged) = (&*state.rule.name, state.reading.used);
            let (admitted, most_in_a_call) = match account {
                "brief" => continue,
                "tokens" => (model.spent, 120),
                // A release that Redis has lost leaves its lease held until the lease ends.
                "tested" if self.kind == Kind::Leases && trouble.loses_data() => continue,
                "tested" if self.kind == Kind::Leases => (0, 1),
                "tested"
                    if self.is_brief
                        || self.kind == Kind::Bucket
                        || self.twist == Twist::Shadow =>
                {
                    continue;
                }
                _ => (model.admitted() * self.amount, self.amount),
            };
            // The bucket refills a call a day, and a story may last an hour.
            let refilled = if account == "bucket" { self.amount / 10 } else { 0 };
            let leeway = refilled + uncertain * most_in_a_call.max(MOST_IN_AN_UNCERTAIN_WRITE);
            // Redis cannot replace an estimate whose note it has lost. Nor is a give-back put
            // back, as when a pool on another shard has refused some calls.
            let unreplaced = match account {
                "tokens" if trouble.loses_data() => model.estimated,
                _ if trouble.loses_data() && has_pool => MOST_AT_ONCE as u64 * self.amount,
                _ => 0,
            };
            assert!(
                (admitted.saturating_sub(leeway)..=admitted + leeway + unreplaced)
                    .contains(&charged),
                "{name}: `{account}` is charged {charged} for {admitted}, with {uncertain} uncertain"
            );
        }
    }
}
