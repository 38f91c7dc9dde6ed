//! One thing that a replica has done, in the form in which some Redis is told of it later.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::spec::{Spec, refills};
use crate::{
    counters::{
        Action, Counter, Extras, Fit, Late, Op, Outcome, Part, Plan, Reading, script::slot_width,
    },
    limit::{Kind, Millis},
    storage::Key,
};

/// Redis remembers an idempotency key for ten minutes, and a reply is awaited for three.
const RESEND_TIME: Millis = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DebtKind {
    Charge,
    /// Puts the amount in the place of what the receipt holds.
    Settlement,
    Release,
    Refund,
    /// Undoes the charge in a receipt, if its report has turned out to have come before it.
    Recheck,
    /// Undoes a charge that had this usage and this wait for its turn.
    GiveBack {
        used: u64,
        delay: Millis,
    },
    /// Forgets the amount, and any cooldown.
    Reset,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Debt {
    pub kind: DebtKind,
    pub key: Key,
    pub spec: Spec,
    pub amount: u64,
    pub at: Millis,
    /// When the amount comes back, after which Redis need not hear of it.
    pub due: Millis,
    pub receipt_key: Option<Key>,
    /// The client's key and weight, where the counter is a fair pool.
    pub fair: Option<Box<(Key, u64)>>,
    /// These are saved apart, so that any other debt keeps its stored format.
    #[serde(skip)]
    pub parts: ThinVec<Part>,
}

impl Debt {
    /// Gives what Redis must be told of one counter of a plan that had this outcome, if anything.
    pub fn of(plan: &Plan, outcome: &Outcome, place: usize) -> Option<Self> {
        let (counter, extras) = (&plan.counters[place], plan.counters[place].extras());
        let (kind, reading) = match (&plan.action, counter.op) {
            (Action::GiveBack(charge), _) => {
                let reading @ Reading { used, delay, .. } = charge.readings[place];
                // A `used` of 0 tells the script that the charge was made without Redis.
                let used = if reading.degraded { 0 } else { used };
                (DebtKind::GiveBack { used, delay }, reading)
            }
            (Action::Look, _) | (_, Op::Check | Op::PutBack | Op::Keep) => return None,
            (_, Op::Clear) => (DebtKind::Reset, outcome.readings[place]),
            // A report may put a bucket into debt, which a sum of charges may not.
            (_, Op::Record) if extras.receipt_key.is_some() || refills(&counter.limit) => {
                (DebtKind::Settlement, outcome.readings[place])
            }
            (_, Op::Release) => (DebtKind::Release, outcome.readings[place]),
            (_, Op::Refund) => (DebtKind::Refund, outcome.readings[place]),
            (_, Op::Take | Op::Tally | Op::Record | Op::Restore) => {
                (DebtKind::Charge, outcome.readings[place])
            }
        };
        let renews = counter.limit.kind == Kind::Concurrent && reading.fit == Fit::Now;
        let amount = match kind {
            DebtKind::GiveBack { .. } => reading.taken,
            DebtKind::Charge if counter.op.asks() && !extras.is_unconditional => {
                let is_charged = outcome.fits() && (reading.taken > 0 || renews);
                if is_charged { counter.amount } else { 0 }
            }
            _ => counter.amount,
        };
        let fair = extras.client_key.filter(|_| extras.weight > 0 && kind != DebtKind::Charge);
        let needs_no_amount =
            matches!(kind, DebtKind::Settlement | DebtKind::Release | DebtKind::Reset);
        (amount > 0 || needs_no_amount).then(|| Self {
            kind,
            key: counter.key,
            spec: Spec::of(counter),
            amount,
            at: reading.at,
            due: due(counter, &reading, kind),
            receipt_key: extras.receipt_key,
            fair: fair.map(|client| Box::new((client, extras.weight))),
            parts: counter.parts.clone(),
        })
    }

    /// Gives what the other regions must be told of one counter of a plan that this region's Redis
    /// has carried out, if anything. The amount is what really changed there, so that all regions
    /// add up the same numbers. An operation with a receipt goes as it is, since each region keeps
    /// its own copy of the receipt.
    pub fn for_peers(plan: &Plan, outcome: &Outcome, place: usize) -> Option<Self> {
        let (counter, reading) = (&plan.counters[place], &outcome.readings[place]);
        if !counter.is_global || reading.is_repeat {
            return None;
        }
        let mut debt = Self::of(plan, outcome, place)?;
        if let Some(late) = counter.extras.as_ref().and_then(|extras| extras.late) {
            (debt.at, debt.due) = (late.at, late.due);
        }
        if debt.receipt_key.is_none() {
            debt.amount = reading.change.unsigned_abs();
        }
        let has_receipt = debt.receipt_key.is_some() && plan.action == Action::Apply;
        (reading.change != 0 || has_receipt || debt.kind == DebtKind::Reset).then_some(debt)
    }

    /// Says whether this charge can be added to that of a counter which comes back at `due`.
    pub fn comes_back_with(&self, spec: &Spec, due: Millis) -> bool {
        let width = slot_width(self.spec.period);
        spec.id() == self.spec.id()
            && match self.spec.limit().kind {
                Kind::TokenBucket { .. } | Kind::Pace { .. } => true,
                Kind::Quota => due == self.due,
                Kind::SlidingWindow | Kind::Concurrent => due / width == self.due / width,
            }
    }

    /// Says how much a bucket refills from this time until the debt is due.
    pub fn refill_from(&self, time: Millis) -> u64 {
        let rate = self.spec.limit().rate.count as f64 / self.spec.period as f64;
        (self.due.saturating_sub(time) as f64 * rate).ceil() as u64
    }

    /// Gives what Redis must still be told of a counter that it has carried out late, if anything.
    /// It may have heard of the same lease or reservation from another replica first.
    pub fn follow_up(self) -> Option<Self> {
        match self.kind {
            DebtKind::Charge if self.receipt_key.is_some() => {
                Some(Self { kind: DebtKind::Recheck, amount: 0, ..self })
            }
            DebtKind::Release => Some(self),
            _ => None,
        }
    }

    pub fn counter(&self) -> Counter {
        let (client_key, weight) = self.fair.as_deref().copied().unzip();
        let (op, late) = match self.kind {
            DebtKind::Charge | DebtKind::Recheck => (Op::Restore, true),
            DebtKind::Settlement => (Op::Record, true),
            DebtKind::Release => (Op::Release, true),
            DebtKind::Refund => (Op::Refund, true),
            DebtKind::Reset => (Op::Clear, true),
            DebtKind::GiveBack { .. } => (Op::Take, false),
        };
        let counter = self.spec.counter(self.key, op, self.amount);
        Counter { parts: self.parts.clone(), ..counter }.with_extras(Extras {
            receipt_key: self.receipt_key,
            client_key,
            weight: weight.unwrap_or(0),
            may_be_early: matches!(op, Op::Record | Op::Release),
            late: late.then_some(Late { at: self.at, due: self.due, ..Late::default() }),
            ..Extras::default()
        })
    }

    /// Gives the reading of the charge that a give-back undoes.
    fn charge(&self) -> Option<Reading> {
        let DebtKind::GiveBack { used, delay } = self.kind else { return None };
        let (at, full_in) = (self.at, self.due - self.at);
        Some(Reading { at, full_in, used, delay, taken: self.amount, ..Reading::default() })
    }
}

/// Says when the amount of a debt comes back, after which Redis need not hear of it.
fn due(counter: &Counter, reading: &Reading, kind: DebtKind) -> Millis {
    let (period, full_at) = (counter.limit.rate.period, reading.at + reading.full_in);
    match (counter.limit.kind, kind) {
        (_, DebtKind::GiveBack { .. }) => full_at,
        (Kind::Quota, _) if reading.full_in > 0 => full_at,
        (Kind::Quota, _) => counter.calendar.around(period, reading.at).end,
        (_, DebtKind::Charge) if refills(&counter.limit) => full_at,
        _ if refills(&counter.limit) => full_at.max(reading.at + period.length()),
        _ => reading.at + period.length(),
    }
}

/// Debts that Redis must carry out together, and after those that came before them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DebtGroup {
    /// The script carries out the last first. Either all give back or none does.
    pub debts: Vec<Debt>,
    /// The idempotency key under which they count once.
    pub idempotency_key: Option<Arc<str>>,
    /// This is set once the group may have run. Redis may forget its idempotency key after this
    /// time, and so it must not be sent again then.
    pub resend_until: Option<Millis>,
}

impl DebtGroup {
    pub fn new(debts: Vec<Debt>, idempotency_key: Option<Arc<str>>) -> Self {
        Self { debts, idempotency_key, resend_until: None }
    }

    pub fn plan(&self) -> Plan {
        let charge: Option<Vec<Reading>> = self.debts.iter().map(Debt::charge).collect();
        let action = charge.map(|readings| Action::GiveBack(Box::new(Outcome { readings })));
        let counters = self.debts.iter().map(Debt::counter).collect();
        Plan::new(action.unwrap_or(Action::Apply), counters, self.idempotency_key.clone())
    }

    /// Says whether the group has only charges that can be added to others.
    pub fn is_plain(&self) -> bool {
        let is_plain = |debt: &Debt| debt.kind == DebtKind::Charge && debt.receipt_key.is_none();
        self.idempotency_key.is_none() && self.debts.iter().all(is_plain)
    }

    /// Splits the group into one for each value that its debts have, and keeps their order.
    pub fn split_by<T: Ord>(self, value: impl Fn(&Debt) -> T) -> Vec<Self> {
        let Self { mut debts, idempotency_key, resend_until } = self;
        debts.sort_by_key(&value);
        let parts = debts.chunk_by(|one, other| value(one) == value(other));
        let part = |debts: &[Debt]| Self {
            debts: debts.to_vec(),
            idempotency_key: idempotency_key.clone(),
            resend_until,
        };
        parts.map(part).collect()
    }

    pub fn bytes(&self) -> usize {
        let bytes = |debt: &Debt| size_of::<Debt>() + size_of_val(&*debt.parts);
        2 * size_of::<Self>() + self.debts.iter().map(bytes).sum::<usize>()
    }

    pub fn gives_back(&self) -> bool {
        self.debts.iter().any(|debt| debt.charge().is_some())
    }

    /// Notes that the group may have run by `now`.
    pub fn limit_resending(&mut self, now: Millis) {
        if self.idempotency_key.is_some() {
            self.resend_until.get_or_insert(now + RESEND_TIME);
        }
    }

    /// Says whether to carry the group out twice does no more than to carry it out once.
    pub fn is_repeatable(&self) -> bool {
        let is_harmless = |debt: &Debt| {
            debt.kind == DebtKind::Release || debt.spec.limit().kind == Kind::Concurrent
        };
        self.idempotency_key.is_some() && !self.gives_back() || self.debts.iter().all(is_harmless)
    }
}

/// A group as it is written down, with what the stored format of a [`Debt`] leaves out.
#[derive(Serialize, Deserialize)]
pub struct DetailedGroup {
    group: DebtGroup,
    /// These are each debt's parts, and whether its counter is global.
    details: Vec<(ThinVec<Part>, bool)>,
}

impl From<DebtGroup> for DetailedGroup {
    fn from(group: DebtGroup) -> Self {
        let details = group.debts.iter().map(|it| (it.parts.clone(), it.spec.is_global)).collect();
        Self { group, details }
    }
}

impl From<DetailedGroup> for DebtGroup {
    fn from(DetailedGroup { mut group, details }: DetailedGroup) -> Self {
        for (debt, details) in group.debts.iter_mut().zip(details) {
            (debt.parts, debt.spec.is_global) = details;
        }
        group
    }
}
