//! One replica's share of a limit. Each hit counts as if every replica had let one through, so they
//! divide what was left, and the refill too.

use crate::{
    limit::{Kind, Limit, MAX_AMOUNT, OnStoreFailure},
    store::{Counter, Extras, Op, Plan},
};

pub fn is_denied(counter: &Counter) -> bool {
    counter.on_failure == OnStoreFailure::Deny && counter.op.asks() && !counter.extras().shadow
}

pub fn of(plan: &Plan, replicas: u64) -> Plan {
    let mut plan = plan.clone();
    for counter in &mut plan.counters {
        let times = |amount: u64| amount.saturating_mul(replicas).min(MAX_AMOUNT);
        // What can never fit is left to say so.
        if counter.amount <= counter.limit.size() || !counter.op.asks() {
            counter.amount = times(counter.amount);
            make_room(&mut counter.limit, counter.op.asks().then_some(counter.amount));
        }
        if let Some(extras) = &mut counter.extras {
            extras.ahead = times(extras.ahead);
        }
        if counter.on_failure == OnStoreFailure::Allow && counter.op.asks() {
            let Extras { shadow, alternative, note, .. } = counter.extras();
            counter.amount =
                if counter.op == Op::Check { 0 } else { counter.amount.min(MAX_AMOUNT) };
            counter.op = Op::Restore;
            counter.extras =
                Some(Box::new(Extras { shadow, alternative, note, ..Extras::default() }));
        }
    }
    plan
}

/// A share is never less than one call.
fn make_room(limit: &mut Limit, amount: Option<u64>) {
    let Some(amount) = amount.filter(|&amount| amount > limit.size()) else { return };
    match &mut limit.kind {
        Kind::TokenBucket { burst } => *burst = amount,
        Kind::Pace { queue } => *queue = amount - 1,
        _ => limit.rate.count = amount,
    }
}
