//! Remembers the refusal of a call that keeps coming, so that a flood costs the store next to
//! nothing. Only refusals are remembered, and none past the moment at which the call would fit.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use foldhash::{
    HashMap,
    fast::{FixedState, RandomState},
};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Action, Counter, Fit, Op, Outcome, Plan};
use crate::limit::Millis;

/// This many refusals of one call, each within a second of the last, make a flood.
const FLOOD_REFUSALS: u32 = 16;
/// When a refusal is this old, one call asks the store again, while the others still get the old
/// answer.
const RECHECK_AGE: Millis = 250;
/// No refusal is repeated for longer than this, so a refund or reset through another replica shows
/// by then.
const MAX_AGE: Millis = 1_000;
/// Each worker remembers at most this many refusals.
const MAX_REMEMBERED: usize = 4_096;

/// These count, by the hash of a key, how often this process has made room in it by a refund or a
/// reset. A refusal from before such a time is out of date.
static ROOM_MADE: [AtomicU32; 4_096] = [const { AtomicU32::new(0) }; 4_096];

fn room_made_in(counter: &Counter) -> &'static AtomicU32 {
    &ROOM_MADE[FixedState::default().hash_one(counter.key) as usize % ROOM_MADE.len()]
}

fn room_made(plan: &Plan) -> u32 {
    let keys = plan.counters.iter().dedup_by(|one, other| one.key == other.key);
    keys.map(|counter| room_made_in(counter).load(Relaxed)).fold(0, u32::wrapping_add)
}

/// The refusals that one worker has lately seen.
#[derive(Default)]
pub struct RefusalCache {
    refusals: Mutex<HashMap<u64, Refusal>>,
    hasher: RandomState,
    /// This flag spares calls the look-up while nobody is refused.
    has_any: AtomicBool,
}

struct Refusal {
    plan: Arc<Plan>,
    outcome: Outcome,
    asked: Asked,
    /// How long the call certainly does not fit, unless room is made.
    lasts: Millis,
    times: u32,
    is_being_checked: bool,
}

impl Refusal {
    fn outcome_after(&self, age: Millis) -> Outcome {
        let mut outcome = self.outcome.clone();
        for reading in &mut outcome.readings {
            (reading.at, reading.full_in) = (reading.at + age, reading.full_in.saturating_sub(age));
            if let Fit::After(wait) = &mut reading.fit {
                *wait -= age;
            }
        }
        outcome
    }
}

/// How things stood when a call went to the store.
#[derive(Clone, Copy)]
pub struct Asked {
    at: Millis,
    room_made: u32,
}

impl RefusalCache {
    /// Returns the outcome if it is known, and otherwise what [`Self::note`] must be told with the
    /// store's answer.
    pub fn recall(&self, plan: &Plan, now: Millis) -> Result<Outcome, Asked> {
        let asked = Asked { at: now, room_made: room_made(plan) };
        if !self.has_any.load(Relaxed) {
            return Err(asked);
        }
        let mut refusals = self.refusals.lock();
        let known =
            refusals.get_mut(&self.name(plan)).filter(|known| known.times >= FLOOD_REFUSALS);
        let known = known.filter(|it| it.asked.room_made == asked.room_made && *it.plan == *plan);
        let known = known.ok_or(asked)?;
        let age = now
            .checked_sub(known.asked.at)
            .filter(|&age| age < known.lasts.min(MAX_AGE))
            .ok_or(asked)?;
        if age >= RECHECK_AGE && !std::mem::replace(&mut known.is_being_checked, true) {
            return Err(asked);
        }
        Ok(known.outcome_after(age))
    }

    /// Returns the plan's last refusal if it still holds, however rarely the plan comes and however
    /// long ago the store gave it.
    pub fn last_refusal(&self, plan: &Plan, now: Millis) -> Option<Outcome> {
        let refusals = self.refusals.lock();
        let known = refusals.get(&self.name(plan))?;
        let age = now.checked_sub(known.asked.at).filter(|&age| age < known.lasts)?;
        (known.asked.room_made == room_made(plan) && *known.plan == *plan)
            .then(|| known.outcome_after(age))
    }

    pub fn note(&self, plan: &Arc<Plan>, asked: Asked, outcome: &Outcome) {
        if outcome.fits() && !self.has_any.load(Relaxed) || !may_be_remembered(plan) {
            return;
        }
        let (name, mut refusals) = (self.name(plan), self.refusals.lock());
        let is_recent = |known: &Refusal| known.asked.at.abs_diff(asked.at) < MAX_AGE;
        let earlier = refusals.remove(&name).filter(is_recent);
        if refusals.len() >= MAX_REMEMBERED {
            refusals.retain(|_, known| is_recent(known) && known.times >= FLOOD_REFUSALS);
            let excess = refusals.len().saturating_sub(MAX_REMEMBERED * 3 / 4);
            refusals.extract_if(|_, _| true).take(excess).for_each(drop);
        }
        // A flood gets a call through now and then, and is still one.
        let is_flood = earlier.as_ref().is_some_and(|earlier| earlier.times >= FLOOD_REFUSALS);
        if !outcome.is_degraded() && (is_flood || !outcome.fits()) {
            let waits = outcome.readings.iter().filter_map(|reading| match reading.fit {
                Fit::After(wait) => Some(wait),
                Fit::Now | Fit::Never => None,
            });
            let refusal = Refusal {
                plan: Arc::clone(plan),
                outcome: outcome.clone(),
                asked: earlier.as_ref().filter(|_| outcome.fits()).map_or(asked, |it| it.asked),
                lasts: if outcome.fits() { 0 } else { waits.fold(Millis::MAX, Millis::min) },
                times: earlier.map_or(1, |earlier| earlier.times.saturating_add(1)),
                is_being_checked: false,
            };
            refusals.insert(name, refusal);
        }
        self.has_any.store(!refusals.is_empty(), Relaxed);
    }

    /// Notes a plan that has been carried out. If it may have made room, no worker trusts what it
    /// remembers of its keys.
    pub fn note_room_made(plan: &Plan) {
        if !plan.asks() || matches!(plan.action, Action::GiveBack(_)) {
            plan.counters
                .iter()
                .for_each(|counter| _ = room_made_in(counter).fetch_add(1, Relaxed));
        }
    }

    fn name(&self, plan: &Plan) -> u64 {
        let name =
            |so_far: u64, it: &Counter| self.hasher.hash_one((so_far, it.key, it.id, it.amount));
        plan.counters.iter().fold(0, name)
    }
}

/// Says whether a refusal of the plan may be repeated. It may not if the store must see the plan
/// even when it is refused, or if the plan can pass for another reason than room.
fn may_be_remembered(plan: &Plan) -> bool {
    let is_plain = |counter: &Counter| {
        let extras = counter.extras();
        matches!(counter.op, Op::Take | Op::Tally | Op::Check)
            && !extras.is_unconditional
            && (extras.receipt_key, extras.weight) == (None, 0)
            // A pool keeps room for what a class is refused, unless that class is the lowest.
            && extras.pool.is_none_or(|pool| pool.class + 1 == pool.classes)
    };
    plan.action == Action::Apply
        && plan.idempotency_key.is_none()
        && plan.counters.iter().all(is_plain)
}
