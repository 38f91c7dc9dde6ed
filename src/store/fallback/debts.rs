//! What has been charged here and not yet written to Redis, by Cluster slot and in bounded room.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::{
    limit::{CounterId, Kind, Millis},
    store::{Action, Counter, Extras, Fit, Key, MAX_COUNTERS, Op, Outcome, Plan, Reading},
};

/// About 100 MB. Past it, charges still count here, but never reach Redis.
const MAX_DEBTS: usize = 250_000;
/// The longest that other replicas may take to write back after this one has.
const MAX_SETTLING: Duration = Duration::from_secs(1);
/// As in kinds.lua.
const SLOTS_PER_WINDOW: u64 = 32;

#[derive(Default)]
pub struct Debts {
    slots: HashMap<u16, Slot>,
    count: usize,
}

struct Slot {
    /// Those that come back at about the same time add up.
    charges: HashMap<(Key, CounterId, Millis), Counter>,
    /// What has a note or a name, or gives back, and so must keep its order.
    plans: Vec<Plan>,
    began: Instant,
    /// How long it stays held once it is written back. A short lapse needs little.
    settling: Duration,
    /// None while anything is owed or being written.
    free_at: Option<Instant>,
    /// One of its keys, to find its node by.
    sample: Counter,
}

impl Debts {
    pub fn is_holding(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.slots.contains_key(&key.slot())
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, plan: &Plan, outcome: &Outcome, replicas: u64) {
        match &plan.action {
            Action::Look => {}
            Action::Apply if plan.asks() => self.add_charges(plan, outcome, replicas),
            Action::GiveBack(charge) if charge.is_degraded() => self.cancel(plan, charge, replicas),
            Action::Apply | Action::GiveBack(_) => self.add_plan(plan, replicas),
        }
    }

    fn add_charges(&mut self, plan: &Plan, outcome: &Outcome, replicas: u64) {
        let (fits, mut ordered) = (outcome.fits(), Vec::new());
        for (counter, reading) in plan.counters.iter().zip(&outcome.readings) {
            let renews = counter.limit.kind == Kind::Concurrent && reading.fit == Fit::Now;
            let is_charged = counter.extras().insists || fits && (reading.taken > 0 || renews);
            if !is_charged || counter.op == Op::Check || counter.amount == 0 {
                continue;
            }
            if counter.op == Op::Refund {
                ordered.push(counter.clone());
                continue;
            }
            let note = counter.extras().note;
            let extras = Extras { note, due: reading.at + reading.full_in, ..Extras::default() };
            let debt = Counter { op: Op::Restore, extras: Some(extras.into()), ..counter.clone() };
            match note.is_some() || plan.once.is_some() {
                true => ordered.push(debt),
                false => self.add_charge(debt, reading, replicas),
            }
        }
        let once = plan.once.clone();
        self.add_plan(&Plan { action: Action::Apply, counters: ordered, once }, replicas);
    }

    fn add_charge(&mut self, mut debt: Counter, reading: &Reading, replicas: u64) {
        let (name, is_full) = (name_of(&debt, reading), self.count >= MAX_DEBTS);
        let slot = Slot::owing(&mut self.slots, &debt, replicas);
        let earlier = slot.charges.get(&name).map(|earlier| earlier.amount);
        if earlier.is_none() && is_full {
            return lose(1);
        }
        debt.amount = debt.amount.saturating_add(earlier.unwrap_or(0));
        if refills(&debt) {
            debt.amount = debt.amount.min(reading.used.div_ceil(replicas));
        }
        self.count += usize::from(slot.charges.insert(name, debt).is_none());
    }

    fn add_plan(&mut self, plan: &Plan, replicas: u64) {
        if self.count + plan.counters.len() > MAX_DEBTS {
            return lose(plan.counters.len());
        }
        self.count += plan.counters.len();
        for places in plan.by_slot().into_values() {
            let part = plan.part(&places);
            Slot::owing(&mut self.slots, &part.counters[0], replicas).plans.push(part);
        }
    }

    /// For a charge that was made here and then given back.
    fn cancel(&mut self, plan: &Plan, charge: &Outcome, replicas: u64) {
        let (mut charge, mut others) = (charge.clone(), Vec::new());
        for (place, (counter, reading)) in
            plan.counters.iter().zip(&mut charge.readings).enumerate()
        {
            (reading.taken, reading.used) = (reading.taken.min(counter.amount), 0);
            let slot = self.slots.get_mut(&counter.key.slot());
            let debt = slot.and_then(|slot| slot.charges.get_mut(&name_of(counter, reading)));
            if counter.extras().note.is_some() || plan.once.is_some() {
                others.push(place);
            } else if let Some(debt) = debt {
                debt.amount = debt.amount.saturating_sub(reading.taken);
            }
        }
        let plan = Plan { action: Action::GiveBack(Box::new(charge)), ..plan.clone() };
        self.add_plan(&plan.part(&others), replicas);
    }

    /// Lets go of the slots that have settled. Returns those that owe, each with a counter of its own.
    pub fn review(&mut self) -> Vec<Counter> {
        let now = Instant::now();
        self.slots.retain(|_, slot| slot.free_at.is_none_or(|at| now < at));
        let owing = self.slots.values().filter(|slot| slot.free_at.is_none());
        owing.map(|slot| slot.sample.clone()).collect()
    }

    /// Drops the charges that have come back by themselves.
    pub fn prune(&mut self, now: Millis) {
        for slot in self.slots.values_mut() {
            self.count -= slot.charges.extract_if(|_, debt| debt.extras().due <= now).count();
        }
    }

    /// What the slot owes, to be carried out in order. It stays held until [`Self::written`].
    pub fn take(&mut self, slot: u16) -> Vec<Plan> {
        let Some(slot) = self.slots.get_mut(&slot) else { return Vec::new() };
        let charges: Vec<Counter> = std::mem::take(&mut slot.charges).into_values().collect();
        let charges = charges.chunks(MAX_COUNTERS);
        let charges =
            charges.map(|it| Plan { action: Action::Apply, counters: it.to_vec(), once: None });
        let plans: Vec<Plan> = charges.chain(std::mem::take(&mut slot.plans)).collect();
        self.count -= plans.iter().map(|plan| plan.counters.len()).sum::<usize>();
        plans
    }

    /// `unsent` is the rest of what was taken.
    pub fn written(&mut self, slot: u16, unsent: Vec<Plan>) {
        let Some(slot) = self.slots.get_mut(&slot) else { return };
        self.count += unsent.iter().map(|plan| plan.counters.len()).sum::<usize>();
        slot.plans.splice(..0, unsent);
        if slot.charges.is_empty() && slot.plans.is_empty() {
            slot.free_at = Some(Instant::now() + slot.settling);
        }
    }
}

impl Slot {
    fn owing<'a>(slots: &'a mut HashMap<u16, Self>, debt: &Counter, replicas: u64) -> &'a mut Self {
        let slot = slots.entry(debt.key.slot()).or_insert_with(|| Self {
            charges: HashMap::default(),
            plans: Vec::new(),
            began: Instant::now(),
            settling: Duration::ZERO,
            free_at: None,
            sample: Counter { op: Op::Check, amount: 0, extras: None, ..debt.clone() },
        });
        slot.free_at = None;
        if replicas > 1 {
            slot.settling = slot.began.elapsed().min(MAX_SETTLING);
        }
        slot
    }
}

/// Its charges come back bit by bit, so it has one debt, of no more than is still out.
fn refills(counter: &Counter) -> bool {
    matches!(counter.limit.kind, Kind::TokenBucket { .. } | Kind::Pace { .. })
}

fn name_of(counter: &Counter, reading: &Reading) -> (Key, CounterId, Millis) {
    let due = reading.at + reading.full_in;
    let when = match counter.limit.kind {
        _ if refills(counter) => 0,
        Kind::Quota => due,
        _ => due / counter.limit.rate.period.length().div_ceil(SLOTS_PER_WINDOW),
    };
    (counter.key, counter.id, when)
}

pub fn lose(debts: usize) {
    metrics::counter!("weir_debts_lost_total").increment(debts as u64);
}
