//! Defines what a store is asked to do, the [`Plan`], and what it answers, the [`Outcome`]. Both
//! are plain data, with no tiers or endpoints in them.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::{
    limit::{
        Adapt, Calendar, Cooldowns, CounterId, Limit, MAX_AMOUNT, Millionths, Millis,
        OnStoreFailure,
    },
    storage::Key,
};

/// The most counters that one call may touch.
pub const MAX_COUNTERS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub action: Action,
    /// There is at least one counter. Either all ask for room or none does, and none comes twice,
    /// except among tallies. On a Cluster, those in the slot of the first are charged before the
    /// others, so the client's own come first. Tallies have no client, and are charged together.
    pub counters: Vec<Counter>,
    /// A plan that has passed under this name lately passes again, and changes nothing.
    pub idempotency_key: Option<Arc<str>>,
    /// This is set where the plan repeats what another region has done.
    pub origin: Option<Box<Origin>>,
}

/// Where an operation lies in a region's stream: the time of its entry, and a number that orders
/// those of one time.
pub type StreamPosition = (Millis, u64);

/// Says which of another region's operations a plan has. The key of its first counter remembers the
/// last that it has had, so that each is applied once and in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub region: u64,
    /// The plan is not carried out until the key has had this one.
    pub previous: StreamPosition,
    /// It is a repeat if the key has had this one.
    pub first: StreamPosition,
    pub last: StreamPosition,
    /// All that the operations have charged, whether or not that has come back since.
    pub weight: u64,
}

impl Plan {
    pub fn new(action: Action, counters: Vec<Counter>, idempotency_key: Option<Arc<str>>) -> Self {
        Self { action, counters, idempotency_key, origin: None }
    }

    pub fn asks(&self) -> bool {
        self.counters.iter().any(|counter| counter.op.asks())
    }

    /// Says whether the plan tells of usage that counts whatever the answer is.
    pub fn is_report(&self) -> bool {
        !self.asks() || self.counters.iter().any(|counter| counter.extras().is_unconditional)
    }

    pub(super) fn is_merge(&self) -> bool {
        matches!(self.action, Action::Merge(_))
    }

    /// Makes a plan that applies these counters, and has no idempotency key.
    pub fn applying(counters: Vec<Counter>) -> Self {
        Self::new(Action::Apply, counters, None)
    }

    /// Makes the plan that undoes this one, which had this outcome.
    pub fn giving_back(&self, outcome: Outcome) -> Self {
        Self { action: Action::GiveBack(Box::new(outcome)), ..self.clone() }
    }

    /// Returns the Cluster slot of the plan's first counter.
    pub(super) fn slot(&self) -> Option<u16> {
        self.counters.first().map(|counter| counter.key.slot())
    }

    /// Makes a plan of the counters at these places.
    pub(super) fn part(&self, places: &[usize]) -> Self {
        let action = match &self.action {
            Action::GiveBack(charge) => {
                let readings = places.iter().map(|&place| charge.readings[place]).collect();
                Action::GiveBack(Box::new(Outcome { readings }))
            }
            action => action.clone(),
        };
        let counters = places.iter().map(|&place| self.counters[place].clone()).collect();
        Self::new(action, counters, self.idempotency_key.clone())
    }

    /// Groups the places of the counters by their Cluster slots.
    pub(super) fn by_slot(&self) -> BTreeMap<u16, Vec<usize>> {
        let mut slots = BTreeMap::<_, Vec<_>>::new();
        for (place, counter) in self.counters.iter().enumerate() {
            slots.entry(counter.key.slot()).or_default().push(place);
        }
        slots
    }

    /// Returns the key that remembers the idempotency key. It lies beside the first counter, so
    /// that each slot of a Cluster remembers its own part.
    pub(super) fn retry_key(&self) -> Option<Key> {
        let (name, first) = self.idempotency_key.as_deref().zip(self.counters.first())?;
        Some(first.key.beside(["", "once", name]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Carries out every operation if all have room, and otherwise none.
    Apply,
    /// Answers as `Apply` would, and changes nothing.
    Look,
    /// Undoes what was taken by the `Apply` that had this outcome.
    GiveBack(Box<Outcome>),
    /// Merges this value from a backup into the key of the plan's one counter.
    Merge(Arc<Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    pub key: Key,
    pub id: CounterId,
    pub limit: Limit,
    pub calendar: Calendar,
    pub op: Op,
    pub amount: u64,
    pub on_failure: OnStoreFailure,
    /// All regions share the counter.
    pub is_global: bool,
    /// Most counters have no extras. A pace or a lease always has them.
    pub extras: Option<Box<Extras>>,
    /// An estimate may have parts. A settlement that has parts replaces only those with the same
    /// tags, and whatever the estimate has beyond its parts. One with none replaces all.
    pub parts: ThinVec<Part>,
}

/// What one input, such as a call's output tokens, adds to a priced amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// This tells the input from the others, in six bytes.
    pub tag: u64,
    pub amount: u64,
}

impl Counter {
    /// Makes a counter with the default calendar and no extras.
    pub fn new(key: Key, id: CounterId, limit: Limit, op: Op, amount: u64) -> Self {
        let (calendar, on_failure) = Default::default();
        Self {
            key,
            id,
            limit,
            calendar,
            op,
            amount,
            on_failure,
            is_global: false,
            extras: None,
            parts: ThinVec::new(),
        }
    }

    /// Gives the most that the script lets the counter reach by a call that asks.
    pub(super) fn ceiling(&self) -> u64 {
        let is_soft = self.extras.as_ref().is_some_and(|extras| extras.is_soft);
        // A limit of the very largest size would keep the call from being a plain one.
        if is_soft { MAX_AMOUNT - 1 } else { self.limit.size() }
    }

    pub(super) fn with_extras(self, extras: Extras) -> Self {
        Self { extras: Some(Box::new(extras)), ..self }
    }

    /// Lists the keys that go with the counter's own: that of its receipt, and that of its client's
    /// part of a pool.
    pub(super) fn other_keys(&self) -> impl Iterator<Item = &Key> {
        let keys = self.extras.iter().flat_map(|extras| [&extras.receipt_key, &extras.client_key]);
        keys.flatten().filter(|&key| *key != self.key)
    }

    /// Says whether both name the same count, whatever they do to it.
    pub fn is(&self, other: &Self) -> bool {
        (self.id, self.key) == (other.id, other.key)
    }

    /// Returns the counter's extras, or the defaults if it has none.
    pub(super) fn extras(&self) -> Extras {
        self.extras.as_deref().copied().unwrap_or_default()
    }
}

/// What a plan does to one counter. The script gets these numbers from protocol.rs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Take = 1,
    /// Takes from a quota as envoyproxy/ratelimit counts: in shadow it runs into debt, and an
    /// amount of 0 fits until a hit has gone over the size, whether or not that hit was charged.
    Tally = 2,
    /// Needs room for the amount, and takes none.
    Check = 3,
    /// Adds the amount even into debt, in place of what the receipt holds.
    Record = 4,
    /// Returns the amount, newest usage first and never beyond what was used.
    Refund = 5,
    /// Returns what the receipt holds.
    Release = 6,
    /// Forgets all that was used, and any cooldown. From another region, it forgets only the amount,
    /// which is what that region knew of.
    Clear = 7,
    /// Takes the amount whether it fits or not.
    Restore = 8,
    /// Raises the counter to what a replica's copy shows, after Redis has lost data.
    PutBack = 9,
    /// Removes the receipt, so that no release can return what it held.
    Keep = 10,
}

impl Op {
    pub fn asks(self) -> bool {
        matches!(self, Self::Take | Self::Tally | Self::Check)
    }
}

/// The settings that few counters need. The keys among them lie under the counter's hash tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    /// The counter says what it would refuse, and refuses nothing.
    pub shadow: bool,
    /// The counter takes what is asked, even beyond its size.
    pub is_soft: bool,
    /// The counter is in shadow by itself, but the call is refused if none of its alternatives
    /// fits.
    pub alternative: bool,
    /// The tally or refund is carried out even if the call is refused.
    pub is_unconditional: bool,
    /// The report stands even if the charge which it ends reaches the store only later.
    pub may_be_early: bool,
    /// Earlier tallies of this call ask this much of the same counter.
    pub ahead: u64,
    /// This key holds the receipt, which says what one lease or reservation has taken.
    pub receipt_key: Option<Key>,
    /// This key holds the client's cooldown and its share of a fair pool.
    pub client_key: Option<Key>,
    /// A refusal keeps the client out for this long. With no lengths, a cooldown that is running
    /// still counts.
    pub cooldowns: Option<Cooldowns>,
    /// The longest that the call can wait for its turn.
    pub max_delay: Millis,
    /// The client has this weight in a fair pool. It is 0 for any other counter.
    pub weight: u64,
    /// This is set for a pool that has priorities, or adapts.
    pub pool: Option<PoolTerms>,
    /// The caller says that the lease or reservation has been granted, as in a renewal. A replica
    /// that decides without Redis takes its word.
    pub was_granted: bool,
    /// This is set where the operation happened earlier, and reaches the store only now.
    pub late: Option<Late>,
}

/// How a call meets a pool that has priorities, or adapts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolTerms {
    /// The call's class, counted from 0 for the highest, and how many classes there are.
    pub class: u8,
    pub classes: u8,
    pub adapt: Option<Adapt>,
    /// A report tells what it knows of the response.
    pub duration: Option<Millis>,
    pub is_error: Option<bool>,
}

/// The times of an operation that reaches the store late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Late {
    /// When it happened. For a copy that is put back, when that was read, in microseconds.
    pub at: Millis,
    /// When its amount comes back.
    pub due: Millis,
    /// All that the copy had used. Only [`Op::PutBack`] has it.
    pub total: u64,
    /// The number of the loss that is being mended. Only [`Op::PutBack`] has it.
    pub loss: u32,
    /// When the server started with no data, or 0. Only [`Op::PutBack`] has it.
    pub empty_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// There is one reading for each counter, in the plan's order.
    pub readings: Vec<Reading>,
}

impl Outcome {
    pub fn fits(&self) -> bool {
        let mut alternatives = self.readings.iter().filter(|it| it.alternative).peekable();
        !self.readings.iter().any(Reading::refuses)
            && (alternatives.peek().is_none() || alternatives.any(|it| it.fit == Fit::Now))
    }

    pub fn is_degraded(&self) -> bool {
        self.readings.iter().any(|reading| reading.degraded)
    }

    /// Says how long the call must wait for its turn under a pace.
    pub fn delay(&self) -> Millis {
        self.readings
            .iter()
            .filter(|reading| !reading.shadow)
            .map(|reading| reading.delay)
            .max()
            .unwrap_or(0)
    }
}

/// A counter as the call left it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The time on the counter's node.
    pub at: Millis,
    pub used: u64,
    /// How long until nothing is used.
    pub full_in: Millis,
    pub fit: Fit,
    /// Why the amount does not fit, where it does not.
    pub cause: Cause,
    pub shadow: bool,
    pub alternative: bool,
    /// What a give-back would return, if the plan was applied and passed.
    pub taken: u64,
    /// How much the call has added to `used`, or taken off it.
    pub change: i64,
    /// How long until the call's turn under a pace.
    pub delay: Millis,
    /// This replica has made the reading itself, since Redis gave none.
    pub degraded: bool,
    /// A pool that adapts has given up this part of its size.
    pub shrunk_by: Millionths,
    /// The store had carried the plan out before, and has changed nothing.
    pub is_repeat: bool,
    /// The plan is the retry of one that another region has decided.
    pub is_repeat_of_peer: bool,
}

impl Reading {
    pub fn refuses(&self) -> bool {
        self.fit != Fit::Now && !self.shadow
    }
}

/// When the amount fits, ordered from soonest to never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    #[default]
    Now,
    After(Millis),
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Full,
    Cooldown,
    /// The client is above its share of a fair pool.
    Share,
    /// The call's turn would come after its deadline.
    Deadline,
    /// The store is away, and the limit refuses meanwhile.
    Outage,
    /// Another region is cut off, and this one has used its share.
    CutOff,
    /// What is left of the pool is kept for higher classes.
    Priority,
    /// The pool has shrunk, and is full at its present size.
    Shrunk,
}
