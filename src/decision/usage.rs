//! Tells the usage history what a call has used.

use std::{cmp::max_by_key, sync::Arc};

use compact_str::{CompactString, format_compact};
use itertools::Itertools;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::{
    Amounts, Call, Decision, Intent, LimitState, Limiter, Subject, UsageReport, subject::Standing,
};
use crate::{
    directory::Client,
    limit::{Kind, MAX_AMOUNT},
    policy::{Domain, HistoryAttribute, KeyHash, lowercase},
    usage::{ANONYMOUS, CallUsage, CostPart, Day, Link, MeterSums, ReservationStep, UsageBuffer},
};

/// A longer value or name of a meter is kept as its start and a hash.
const MAX_TEXT_BYTES: usize = 128;

/// What a call adds to its row.
struct Used<'a> {
    domain: &'a Domain,
    requests: i64,
    refusals: i64,
    overage: i64,
    meters: SmallVec<[MeterSums; 6]>,
    reservation: Option<(&'a str, ReservationStep)>,
}

impl Limiter {
    /// Has the limiter add each call to the usage history.
    pub fn with_history(self, buffer: Arc<UsageBuffer>) -> Self {
        Self { usage: Some(buffer), ..self }
    }

    /// Adds a call that has been decided to the history, unless it has only looked.
    pub(super) fn add_to_history(
        &self,
        subject: &Subject<'_>,
        call: &Call<'_>,
        decision: &Decision<'_>,
    ) {
        let (Some(buffer), Some(history)) = (&self.usage, &subject.domain.history) else { return };
        let Some(used) = Used::by(subject, call, decision) else { return };
        // The history drops the retries of this region's calls itself, but knows no other region's.
        if decision.limits.iter().any(|state| state.reading.is_repeat_of_peer) {
            return;
        }

        // The store's clock decides the day, as it does for quotas.
        let at = decision.limits.iter().map(|state| state.reading.at).find(|&at| at > 0);
        let at = at.unwrap_or_else(|| self.store.now());
        let id = |id: &str| hashed_id(&subject.client, id);
        let idempotency_key =
            call.idempotency_key.as_deref().filter(|_| used.refusals == 0).map(id);
        let reservation = used.reservation.map(|(reservation, step)| (id(reservation), step));
        let is_linked = idempotency_key.is_some() || reservation.is_some();
        let attributes =
            history.by.iter().filter_map(|it| Some((&*it.name, value_of(subject, it)?)));
        buffer.add(&CallUsage {
            domain: &subject.domain.name,
            day: Day::at(at, &subject.own_calendar().zone),
            tenant: &match subject.client {
                Client::Tenant(_) => subject.client.shown(),
                _ => ANONYMOUS.into(),
            },
            attributes: &attributes.collect::<SmallVec<[_; 4]>>(),
            requests: used.requests,
            refusals: used.refusals,
            overage: used.overage,
            meters: &used.meters,
            link: is_linked.then(|| Link {
                at,
                idempotency_key,
                reservation,
                parts: cost_parts(decision),
            }),
        });
    }
}

impl<'a> Used<'a> {
    fn nothing(domain: &'a Domain) -> Self {
        let (requests, refusals, overage, meters, reservation) = Default::default();
        Self { domain, requests, refusals, overage, meters, reservation }
    }

    /// Gives None for a call that leaves no trace.
    fn by(subject: &Subject<'a>, call: &'a Call<'a>, decision: &'a Decision<'a>) -> Option<Self> {
        let mut used = Self::nothing(subject.domain);
        match decision.intent(call) {
            Intent::Ask(ask) if !call.dry_run => {
                used.requests = signed(ask.hits.unwrap_or(0));
                used.add_amounts(&ask.meters);
                used.meters.retain(|meter| meter.amount > 0);
                let estimate = ask.reservation.as_deref().filter(|_| !used.meters.is_empty());
                used.reservation = estimate.map(|id| (id, ReservationStep::Estimate));
            }
            Intent::Report(report) if !matches!(subject.standing(), Standing::Conflicting) => {
                used.add_amounts(&report.spent);
                let settled = report.reservation.as_deref().filter(|_| !used.meters.is_empty());
                used.reservation = settled.map(|id| (id, ReservationStep::Settlement));
                used.add_refunds(report, &decision.limits);
            }
            _ => return None,
        }
        if used.requests == 0 && used.meters.is_empty() {
            return None;
        }
        if decision.refused_by().is_some() {
            return Some(Self { refusals: 1, ..Self::nothing(subject.domain) });
        }
        used.add_overage(&decision.limits);
        // Only a client with no tenant can send a preflight, which is free.
        let is_free = !matches!(subject.client, Client::Tenant(_)) && subject.is_preflight();
        (!is_free).then_some(used)
    }

    /// Gives the sums of a meter, and adds them if they are new.
    fn meter(&mut self, name: &str) -> &mut MeterSums {
        let new =
            MeterSums::new(&bounded(&lowercase(name)), self.domain.notation(name).decimals, 0);
        let place = self.meters.iter().position(|meter| meter.is_like(&new)).unwrap_or_else(|| {
            self.meters.push(new);
            self.meters.len() - 1
        });
        &mut self.meters[place]
    }

    fn add_amounts(&mut self, amounts: &Amounts<'_>) {
        for (name, amount) in &amounts.0 {
            let meter = self.meter(name);
            meter.amount = meter.amount.saturating_add(signed(*amount));
        }
    }

    fn add_refunds(&mut self, report: &UsageReport<'_>, limits: &[LimitState<'_>]) {
        self.requests = -given_back(report.refunded_hits, None, limits);
        // As for the counters, a meter that is also spent is not given back.
        let refunded = report.refunded.0.iter().filter(|(name, _)| report.spent.of(name).is_none());
        for (name, _) in refunded {
            let asked = report.refunded.of(name).unwrap_or(0);
            if let amount @ 1.. = given_back(asked, Some(&lowercase(name)), limits) {
                self.meter(name).amount = -amount;
            }
        }
    }

    /// An amount that goes over several of the client's soft limits is overage only once.
    fn add_overage(&mut self, limits: &[LimitState<'_>]) {
        let soft = limits.iter().filter(|it| it.rule.options.soft && is_clients_own(it));
        for state in soft.filter(|state| state.added_overage() != 0) {
            let overage = match &state.rule.options.meter {
                Some(meter) => &mut self.meter(meter).overage,
                None => &mut self.overage,
            };
            *overage = max_by_key(*overage, state.added_overage(), |amount| amount.abs());
        }
    }
}

fn is_clients_own(LimitState { rule, reading }: &LimitState<'_>) -> bool {
    !rule.shared && !reading.shadow
}

fn cost_parts(decision: &Decision<'_>) -> Vec<CostPart> {
    let parts = decision.parts.iter().flat_map(|(meter, parts)| {
        parts.iter().map(|part| CostPart {
            meter: (*meter.name).into(),
            tag: part.tag,
            amount: signed(part.amount),
        })
    });
    parts.collect()
}

/// Says how much of a refund counts. A client's quota knows how much was used, so a refund counts
/// as far as one has given it back. Where none can tell, it counts in full.
fn given_back(amount: u64, meter: Option<&str>, limits: &[LimitState<'_>]) -> i64 {
    let can_tell = |state @ LimitState { rule, reading }: &&LimitState<'_>| {
        rule.limit.kind == Kind::Quota
            && rule.options.meter.as_deref() == meter
            && is_clients_own(state)
            && !reading.degraded
    };
    let most = limits.iter().filter(can_tell).map(|state| -state.reading.change).max();
    signed(amount).min(most.unwrap_or(i64::MAX))
}

fn signed(amount: u64) -> i64 {
    amount.min(MAX_AMOUNT) as i64
}

/// Gives the call's value of an attribute. Several values are joined, so that the call counts once.
fn value_of(subject: &Subject<'_>, attribute: &HistoryAttribute) -> Option<CompactString> {
    let values = subject.counted_values(&attribute.name);
    let shown = |value: &str| match attribute.is_secret {
        true => format_compact!("sha256:{}", KeyHash::of(value.as_bytes()).short()),
        false => bounded(value),
    };
    match &values[..] {
        [] => None,
        [value] => Some(shown(value)),
        several => Some(bounded(&several.iter().map(|value| shown(value)).join(","))),
    }
}

fn bounded(text: &str) -> CompactString {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let start: String = text.chars().take(24).collect();
    format_compact!("{start}…{}", KeyHash::of(text.as_bytes()).short())
}

/// Makes a number of an ID, which differs between clients that use the same ID.
fn hashed_id(client: &Client<'_>, id: &str) -> u64 {
    let client = client.shown();
    let hasher = Sha256::new().chain_update((client.len() as u32).to_le_bytes());
    KeyHash(hasher.chain_update(&*client).chain_update(id).finalize().into()).start()
}
