//! Decides a call in envoyproxy/ratelimit's format, where each descriptor has a limit and a
//! status of its own.

mod planner;
mod quotas;
mod record;

use std::{borrow::Cow, sync::Arc, time::Duration};

use smallvec::SmallVec;
use tokio::time::Instant;

pub use self::quotas::BACKEND_KEYS;
use self::quotas::Quotas;
pub(super) use self::{planner::calendar, record::client};
use super::{ActivePolicy, DecideError, Limiter};
use crate::{
    counters::{Action, Counter, Fit, Outcome, Plan},
    limit::Millis,
    policy::{Descriptors, Domain, FormatSettings, Found, Mistake, Window},
};

pub struct Descriptor<'a> {
    pub entries: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 2]>,
    pub hits: u64,
    /// The hits are given back.
    pub refunds: bool,
    /// In place of the policy's.
    pub limit: Option<Window>,
}

pub struct Statuses<'a> {
    /// One for each descriptor, in order.
    pub each: Vec<Status<'a>>,
    pub refused: bool,
    /// The call was decided without Redis.
    pub degraded: bool,
    quotas: Quotas,
}

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Status<'a> {
    /// No rule matches, or the one that does is replaced.
    Free,
    Unlimited,
    Counted(Counted<'a>),
}

pub struct Counted<'a> {
    /// None where the descriptor brought its own limit.
    pub found: Option<Found<'a>>,
    pub window: Window,
    pub in_shadow: bool,
    pub in_quota_mode: bool,
    /// The hits did not fit.
    exceeded: bool,
    /// With the hits, if they were charged.
    used: u64,
    charged: bool,
    pub resets_in: Millis,
}

impl Counted<'_> {
    pub fn is_over(&self) -> bool {
        self.exceeded && !self.in_shadow
    }

    pub fn remaining(&self) -> u32 {
        let left = u64::from(self.window.count).saturating_sub(self.used);
        if self.exceeded { 0 } else { left as u32 }
    }
}

impl<'a> Statuses<'a> {
    /// As they stand before any counter is read.
    pub fn new(
        settings: &FormatSettings,
        descriptors: &[Descriptor<'_>],
        each: Vec<Status<'a>>,
    ) -> Self {
        Self {
            quotas: Quotas::new(settings, descriptors, &each),
            each,
            refused: false,
            degraded: false,
        }
    }

    fn is_over(&self, place: usize) -> bool {
        matches!(&self.each[place], Status::Counted(counted) if counted.is_over())
    }

    pub fn has_quotas(&self) -> bool {
        self.quotas.count() > 0
    }

    fn quotas_are_exhausted(&self) -> bool {
        self.quotas.each_has(|place| self.is_over(place))
    }

    /// The places of the descriptors that are neither unlimited, over, nor in an exhausted group.
    pub fn passed(&self) -> impl Iterator<Item = usize> {
        (0..self.each.len()).filter(|&place| {
            !matches!(self.each[place], Status::Unlimited)
                && !self.is_over(place)
                && !self.quotas.beside(place).iter().any(|&other| self.is_over(other))
        })
    }

    fn counted(&self) -> impl DoubleEndedIterator<Item = &Counted<'a>> {
        self.each.iter().filter_map(|status| match status {
            Status::Counted(counted) => Some(counted),
            Status::Free | Status::Unlimited => None,
        })
    }

    /// The last that refuses the call by itself, else the first with least left.
    pub fn tightest(&self) -> Option<&Counted<'a>> {
        let refusing = self.counted().rfind(|it| it.is_over() && !it.in_quota_mode);
        refusing.or_else(|| self.counted().min_by_key(|it| it.remaining()))
    }

    /// Takes the outcome's readings, which are those of the counted descriptors in order.
    fn read(&mut self, counters: &[Counter], outcome: &Outcome, refused: bool) {
        (self.refused, self.degraded) = (refused, outcome.is_degraded());
        let is_charged = |counter: &Counter| {
            counter.op.asks()
                && (!self.refused || counter.extras.as_ref().is_some_and(|it| it.insists))
        };
        let counted = self.each.iter_mut().filter_map(|status| match status {
            Status::Counted(counted) => Some(counted),
            Status::Free | Status::Unlimited => None,
        });
        for (place, (counted, counter)) in counted.zip(counters).enumerate() {
            // Where descriptors share a counter, the first one's reading has the hits of them all.
            let first = counters.iter().position(|other| other.is(counter)).unwrap_or(place);
            let later = counters[place + 1..].iter().filter(|it| it.is(counter) && is_charged(it));
            let later = later.map(|other| other.amount).fold(0, u64::saturating_add);
            let reading = outcome.readings[place];
            counted.used = outcome.readings[first].used.saturating_sub(later);
            counted.exceeded = reading.fit != Fit::Now;
            counted.charged = is_charged(counter);
            counted.resets_in =
                counter.calendar.around(counter.limit.rate.period, reading.at).end - reading.at;
        }
    }
}

impl Limiter {
    pub async fn decide_descriptors<'a>(
        &self,
        active: &ActivePolicy,
        (domain, tree): (&Domain, &'a Descriptors),
        descriptors: &'a [Descriptor<'_>],
        timeout: Option<Duration>,
    ) -> Result<Statuses<'a>, DecideError> {
        let started = Instant::now();
        let limits = planner::find_limits(tree, descriptors);
        let mut statuses = Statuses::new(&tree.settings, descriptors, limits);
        let bad_limit = |mistake: Mistake| DecideError::BadLimit(mistake.to_string());
        let counters = planner::plan(domain, tree, descriptors, &statuses).map_err(bad_limit)?;
        let metrics = &active.metrics[domain.number];
        if !counters.is_empty() {
            let plan = Arc::new(Plan { action: Action::Apply, counters, idempotency_key: None });
            let outcome = self.apply(metrics, &plan, timeout).await?;
            statuses.read(&plan.counters, &outcome, !outcome.fits());
            // The store knows no groups, and lets a call through if any one of its quotas has room.
            if outcome.fits() && !tree.settings.shadow && statuses.quotas_are_exhausted() {
                let left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
                let outcome = self.give_back(&plan, outcome, left).await;
                statuses.read(&plan.counters, &outcome, true);
            }
        }
        record::Recorder { calls: &self.metrics, metrics, domain, tree }
            .record(descriptors, &statuses);
        self.metrics.decision_seconds.record(started.elapsed());
        Ok(statuses)
    }

    /// Undoes a plan that has passed, and returns its outcome with what is used afterwards.
    async fn give_back(
        &self,
        plan: &Plan,
        mut outcome: Outcome,
        timeout: Option<Duration>,
    ) -> Outcome {
        let undo = plan.giving_back(outcome.clone());
        // A failure must not turn the refusal into an error, which a gateway would let through.
        if let Ok(undone) = self.store.apply(Arc::new(undo), timeout).await {
            for (reading, after) in outcome.readings.iter_mut().zip(undone.readings) {
                reading.used = after.used;
            }
        }
        outcome
    }
}
