//! What becomes of each descriptor of a call, and of the call as a whole.

use itertools::Itertools;

use super::{Descriptor, quotas::QuotaGroups};
use crate::{
    activity::Verdict,
    compat::{
        FormatSettings,
        domain::{FixedWindow, RuleMatch},
    },
    counters::{Counter, Fit, Outcome},
    limit::Millis,
};

/// A limit that a descriptor brings along goes by this name.
pub const OWN_LIMIT: &str = "override";

/// The decision on a call with descriptors.
pub struct Statuses<'a> {
    /// There is one status for each descriptor, in order.
    pub each: Vec<Status<'a>>,
    pub refused: bool,
    /// The call was decided without Redis.
    pub degraded: bool,
    pub quotas: QuotaGroups,
}

/// What became of one descriptor.
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Status<'a> {
    /// No rule matches, or the one that does is replaced.
    Free,
    Unlimited,
    Counted(Counted<'a>),
}

/// A descriptor that has a counter, with the state of that counter.
pub struct Counted<'a> {
    /// The rule that it matched, or None if the descriptor brought its own limit.
    pub found: Option<RuleMatch<'a>>,
    pub window: FixedWindow,
    pub in_shadow: bool,
    pub in_quota_mode: bool,
    /// The hits did not fit.
    pub exceeded: bool,
    /// What the counter shows, which includes the hits if they were charged.
    pub used: u64,
    pub charged: bool,
    pub resets_in: Millis,
}

impl Counted<'_> {
    /// Names the limit in metrics and logs.
    pub fn limit_name(&self) -> &str {
        self.found.as_ref().map_or(OWN_LIMIT, |found| &found.rule.rule.name)
    }

    /// Says whether its status is `OVER_LIMIT`.
    pub fn is_over(&self) -> bool {
        self.exceeded && !self.in_shadow
    }

    pub fn remaining(&self) -> u32 {
        let left = u64::from(self.window.count).saturating_sub(self.used);
        if self.exceeded { 0 } else { left as u32 }
    }
}

impl<'a> Statuses<'a> {
    /// Gives the statuses as they stand before any counter is read.
    pub fn new(
        settings: &FormatSettings,
        descriptors: &[Descriptor<'_>],
        each: Vec<Status<'a>>,
    ) -> Self {
        let is_quota = |status: &Status<'_>| match status {
            Status::Free => settings.quota_mode,
            Status::Unlimited => false,
            Status::Counted(counted) => counted.in_quota_mode,
        };
        Self {
            quotas: QuotaGroups::new(descriptors, each.iter().positions(is_quota)),
            each,
            refused: false,
            degraded: false,
        }
    }

    fn is_over(&self, index: usize) -> bool {
        matches!(&self.each[index], Status::Counted(counted) if counted.is_over())
    }

    pub fn has_quotas(&self) -> bool {
        self.quotas.count() > 0
    }

    pub fn quotas_are_exhausted(&self) -> bool {
        self.quotas.each_has(|index| self.is_over(index))
    }

    /// Gives the indexes of the descriptors that are neither unlimited, over, nor in an exhausted
    /// group.
    pub fn passed(&self) -> impl Iterator<Item = usize> {
        (0..self.each.len()).filter(|&index| {
            !matches!(self.each[index], Status::Unlimited)
                && !self.is_over(index)
                && !self.quotas.group_of(index).iter().any(|&other| self.is_over(other))
        })
    }

    /// Gives the call's verdict, and the descriptor that refused it or in shadow would have, with
    /// its index.
    pub fn verdict(&self) -> (Verdict, Option<(usize, &Counted<'a>)>) {
        let quotas_refuse = self.quotas_are_exhausted();
        let refuses =
            |counted: &Counted<'_>| counted.is_over() && (!counted.in_quota_mode || quotas_refuse);
        let counted = self.each.iter().positions(|it| matches!(it, Status::Counted(_)));
        let refusing = counted
            .zip(self.counted())
            .filter(|(_, counted)| refuses(counted) || counted.exceeded && counted.in_shadow)
            .max_by_key(|(_, counted)| (counted.is_over(), counted.resets_in));
        let verdict = match refusing {
            None => Verdict::Allowed,
            Some(_) if self.refused => Verdict::Limited,
            Some(_) => Verdict::Shadow,
        };
        (verdict, refusing)
    }

    pub fn counted(&self) -> impl DoubleEndedIterator<Item = &Counted<'a>> {
        self.each.iter().filter_map(|status| match status {
            Status::Counted(counted) => Some(counted),
            Status::Free | Status::Unlimited => None,
        })
    }

    /// Gives the last descriptor that refuses the call by itself, or else the first with least
    /// left.
    pub fn tightest(&self) -> Option<&Counted<'a>> {
        let refusing = self.counted().rfind(|counted| counted.is_over() && !counted.in_quota_mode);
        refusing.or_else(|| self.counted().min_by_key(|counted| counted.remaining()))
    }

    /// Takes the outcome's readings, which are those of the counted descriptors in order.
    pub fn read(&mut self, counters: &[Counter], outcome: &Outcome, refused: bool) {
        self.refused = refused;
        self.degraded = outcome.is_degraded();
        let is_charged = |counter: &Counter| {
            counter.op.asks()
                && (!self.refused
                    || counter.extras.as_ref().is_some_and(|extras| extras.is_unconditional))
        };
        let counted = self.each.iter_mut().filter_map(|status| match status {
            Status::Counted(counted) => Some(counted),
            Status::Free | Status::Unlimited => None,
        });
        for (index, (counted, counter)) in counted.zip(counters).enumerate() {
            // Where descriptors share a counter, the first one's reading has the hits of them all.
            let first = counters.iter().position(|other| other.is(counter)).unwrap_or(index);
            let later =
                counters[index + 1..].iter().filter(|other| other.is(counter) && is_charged(other));
            let later = later.map(|other| other.amount).fold(0, u64::saturating_add);
            let reading = outcome.readings[index];
            counted.used = outcome.readings[first].used.saturating_sub(later);
            counted.exceeded = reading.fit != Fit::Now;
            counted.charged = is_charged(counter);
            counted.resets_in =
                counter.calendar.around(counter.limit.rate.period, reading.at).end - reading.at;
        }
    }
}
