//! Decides while Redis does not: by the same script, on copies of the keys that Redis last showed.

mod debts;
mod share;
mod write_back;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use self::debts::Debts;
use super::{
    Action, Cause, Embedded, Fit, Key, Op, Outcome, Plan, StoreError, clock::system_time,
    script::Reply,
};
use crate::limit::Millis;

/// Room for some 130,000 clients.
const DEFAULT_BYTES: usize = 32 << 20;
/// What a limit that refuses during an outage tells its clients to wait.
const DENIED_WAIT: Millis = 1_000;
/// An episode ends when no call has failed for this long.
const QUIET: Duration = Duration::from_secs(5);

pub struct Fallback {
    copies: Embedded,
    clock: Arc<RedisClock>,
    replicas: AtomicU64,
    debts: Mutex<Debts>,
    /// Whether `debts` holds any slot, so that calls need no lock in good times.
    is_holding: AtomicBool,
    episode: Mutex<Option<Episode>>,
}

/// Runs on from the time that Redis last told, whatever this machine's clock does.
struct RedisClock {
    origin: Instant,
    time_at_origin: AtomicU64,
}

impl RedisClock {
    fn now(&self) -> Millis {
        self.time_at_origin.load(Relaxed).wrapping_add(self.origin.elapsed().as_millis() as Millis)
    }

    fn set(&self, now: Millis) {
        self.time_at_origin
            .store(now.wrapping_sub(self.origin.elapsed().as_millis() as Millis), Relaxed);
    }
}

struct Episode {
    began: Instant,
    last_failure: Instant,
    failures: u64,
}

impl Fallback {
    pub fn new(max_bytes: Option<usize>) -> Result<Self, StoreError> {
        let clock =
            Arc::new(RedisClock { origin: Instant::now(), time_at_origin: system_time().into() });
        let expiry = Arc::clone(&clock);
        Ok(Self {
            copies: Embedded::within(max_bytes.unwrap_or(DEFAULT_BYTES), move || expiry.now())?,
            clock,
            replicas: AtomicU64::new(1),
            debts: Mutex::default(),
            is_holding: AtomicBool::new(false),
            episode: Mutex::default(),
        })
    }

    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    pub fn set_replicas(&self, replicas: u64) {
        self.replicas.store(replicas.max(1), Relaxed);
        metrics::gauge!("weir_replicas").set(replicas as f64);
    }

    /// Copies the keys that a run echoed, except where Redis has yet to hear of what was charged here.
    pub fn learn(&self, keys: &[Key], reply: &Reply<'_>) {
        self.clock.set(reply.now);
        let debts = self.is_holding.load(Relaxed).then(|| self.debts.lock());
        let copies = self.copies.0.lock();
        let mut keyspace = copies.keyspace();
        keyspace.set_time(reply.now);
        for (key, value) in keys.iter().zip(reply.values(keys.len())) {
            if debts.as_ref().is_none_or(|debts| !debts.holds(key)) {
                keyspace.copy(key.as_str().as_bytes(), value);
            }
        }
    }

    /// Redis cannot be trusted with a plan until all replicas have written back what they charged.
    /// Meanwhile the plan must also fit this replica's share, and this is its outcome here.
    pub fn guard(&self, plan: &Plan, now: impl FnOnce() -> Millis) -> Option<Outcome> {
        let is_held = || {
            let debts = self.debts.lock();
            plan.counters.iter().any(|counter| debts.holds(&counter.key))
        };
        let is_guarded = self.is_holding.load(Relaxed)
            && !matches!(plan.action, Action::GiveBack(_))
            && !plan.counters.iter().any(share::is_denied)
            && is_held();
        is_guarded.then(|| self.run(plan, now()).ok())?
    }

    /// For a plan that Redis failed, and that has been decided here if it was `guarded`.
    pub fn stand_in(
        &self,
        plan: &Plan,
        guarded: Option<Outcome>,
        error: &StoreError,
        now: Millis,
    ) -> Result<Outcome, StoreError> {
        self.report(error);
        let outcome = match guarded {
            Some(outcome) => outcome,
            None if plan.counters.iter().any(share::is_denied) => return self.deny(plan, now),
            None => self.run(plan, now)?,
        };
        // To charge too little once is better than to charge twice. To release twice is harmless.
        if !error.may_have_run() || plan.counters.iter().all(|it| it.op == Op::Release) {
            self.owe(plan, &outcome);
            self.debts.lock().hold(plan, self.replicas.load(Relaxed));
        }
        Ok(outcome)
    }

    /// Notes for Redis what a plan has done here.
    pub fn owe(&self, plan: &Plan, outcome: &Outcome) {
        let mut debts = self.debts.lock();
        debts.add(plan, outcome, self.replicas.load(Relaxed));
        self.is_holding.store(debts.is_holding(), Relaxed);
    }

    pub fn run(&self, plan: &Plan, now: Millis) -> Result<Outcome, StoreError> {
        let ours = share::of(plan, self.replicas.load(Relaxed));
        let mut outcome = self.copies.0.lock().decide(&[(now, ours)])?.remove(0);
        outcome.readings.iter_mut().for_each(|reading| reading.degraded = true);
        Ok(outcome)
    }

    fn deny(&self, plan: &Plan, now: Millis) -> Result<Outcome, StoreError> {
        let mut outcome = self.run(&Plan { action: Action::Look, ..plan.clone() }, now)?;
        for (reading, counter) in outcome.readings.iter_mut().zip(&plan.counters) {
            if share::is_denied(counter) && reading.fit <= Fit::After(DENIED_WAIT) {
                (reading.fit, reading.cause) = (Fit::After(DENIED_WAIT), Cause::Outage);
            }
        }
        Ok(outcome)
    }

    fn report(&self, error: &StoreError) {
        error.count();
        let (mut episode, now) = (self.episode.lock(), Instant::now());
        let episode = episode.get_or_insert_with(|| {
            tracing::warn!(
                replicas = self.replicas.load(Relaxed),
                "deciding without Redis: {error}"
            );
            Episode { began: now, last_failure: now, failures: 0 }
        });
        (episode.last_failure, episode.failures) = (now, episode.failures + 1);
    }

    fn end_quiet_episode(&self) {
        if let Some(Episode { began, last_failure, failures }) =
            self.episode.lock().take_if(|episode| episode.last_failure.elapsed() > QUIET)
        {
            let seconds = (last_failure - began).as_secs();
            tracing::warn!(failures, seconds, "Redis decides all calls again");
        }
    }
}
