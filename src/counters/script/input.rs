//! Packs a batch of plans into the bytes that the script reads. Lua unpacks these far faster than
//! Redis hands it separate arguments.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use super::{
    protocol::{
        ActionCode, CallEntry, ChargeEntry, CooldownEntry, Entry, Header, LateEntry, LimitEntry,
        OriginEntry, PoolEntry, RegionsEntry, Sharing, StepEntry, Tag, U48, slot_width,
    },
    record::put_part,
};
use crate::{
    counters::{Action, Counter, Extras, Op, Origin, Plan, PoolTerms, Reading},
    limit::{Cooldowns, Kind, MAX_AMOUNT, Millionths, Millis, OnStoreFailure, WHOLE},
    storage::{Key, redis::CutOff},
};

/// The script gets the two quota periods from this long ago on, so that a call near a boundary
/// finds its period among them even if the store's clock differs a little from ours.
const CALENDAR_MARGIN: Millis = 500;
/// A call looks for its limits among this many of the lists that were packed last.
const LISTS_SEARCHED: usize = 32;

/// The input of one run of the script.
pub struct Packed {
    pub keys: Vec<Key>,
    pub bytes: Vec<u8>,
    /// Every counter of every plan, in the order in which the script meets them.
    pub(super) order: Vec<Position>,
}

/// Where one counter is in its plan, and which key it has.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub place_in_plan: u16,
    /// The key's place in `keys`, counted from 1.
    pub key: u16,
}

/// Limits that have been packed, and that later calls can refer to.
struct LimitList<'a> {
    counters: SmallVec<[&'a Counter; 4]>,
    /// The quotas' periods suit a call at any of these times.
    valid: Range<Millis>,
    position: u64,
}

pub struct Packer<'a> {
    packed: Packed,
    key_numbers: HashMap<Key, u16>,
    lists: Vec<LimitList<'a>>,
    /// The calls, which go after the limits in `packed.bytes`.
    entries: Vec<u8>,
    header: Header,
    our_time: Millis,
    has_regions: bool,
    is_cut_off: bool,
}

impl<'a> Packer<'a> {
    /// The script goes by `our_time` if that `is_manual`, and otherwise by the store's clock.
    /// `calls` is how many plans are to be added.
    pub fn new(our_time: Millis, is_manual: bool, calls: usize) -> Self {
        let header =
            || Header { now: our_time as f64, uses_callers_time: is_manual, first_entry: U48(0) };
        let mut bytes = Vec::with_capacity(256 + 16 * calls);
        header().put(&mut bytes);
        Self {
            packed: Packed {
                keys: Vec::with_capacity(calls),
                bytes,
                order: Vec::with_capacity(4 * calls),
            },
            key_numbers: HashMap::with_capacity(calls),
            lists: Vec::new(),
            entries: Vec::with_capacity(16 * calls),
            header: header(),
            our_time,
            has_regions: false,
            is_cut_off: false,
        }
    }

    /// Tells the script that there are other regions. This must come before any call.
    pub fn use_regions(&mut self, cut_off: Option<CutOff>) {
        (self.has_regions, self.is_cut_off) = (true, cut_off.is_some());
        let CutOff { since, regions } = cut_off.unwrap_or_default();
        Entry { tag: Tag::Regions as u8, key: 0, argument: U48(0) }.put(&mut self.entries);
        RegionsEntry { cut_at: since as f64, count: regions as u8 }.put(&mut self.entries);
    }

    /// Adds a call at a time of its own, for a clock that is manual.
    pub fn add_at(&mut self, plan: &'a Plan, now: Millis) {
        if std::mem::replace(&mut self.our_time, now) != now {
            Entry { tag: Tag::Time as u8, key: 0, argument: U48(now) }.put(&mut self.entries);
        }
        self.add(plan, Some(now));
    }

    /// Adds a call. `store_time` is given where our time is known to be too far from the store's.
    pub fn add(&mut self, plan: &'a Plan, store_time: Option<Millis>) {
        let calendar_time = store_time.unwrap_or(self.our_time.saturating_sub(CALENDAR_MARGIN));
        let start = self.packed.order.len();
        for (place, counter) in plan.counters.iter().enumerate() {
            let key = self.number_of(Some(&counter.key));
            self.packed.order.push(Position { place_in_plan: place as u16, key });
        }
        if let Some(origin) = &plan.origin {
            self.add_origin(origin);
        }
        let needs_share = self.is_cut_off && plan.counters.iter().any(|counter| counter.is_global);
        match is_plain(plan) && !needs_share {
            true => self.add_plain_call(plan, start, calendar_time),
            false => self.add_steps(plan, start, calendar_time),
        }
    }

    fn add_origin(&mut self, &Origin { region, previous, first, last, weight }: &Origin) {
        Entry { tag: Tag::Origin as u8, key: 0, argument: U48(0) }.put(&mut self.entries);
        let entry = OriginEntry {
            region: U48(region),
            previous_time: U48(previous.0),
            previous_number: U48(previous.1),
            first_time: U48(first.0),
            first_number: U48(first.1),
            last_time: U48(last.0),
            last_number: U48(last.1),
            weight: weight as f64,
        };
        entry.put(&mut self.entries);
    }

    /// `start` is where the plan's counters begin in the order.
    fn add_plain_call(&mut self, plan: &'a Plan, start: usize, calendar_time: Millis) {
        let counter_at = |position: &Position| &plan.counters[usize::from(position.place_in_plan)];
        let mut order = std::mem::take(&mut self.packed.order);
        // A window has the longest record. As the last of its key, it is copied least often.
        order[start..].sort_by_key(|it| (it.key, counter_at(it).limit.kind == Kind::SlidingWindow));
        let mut by_key = order[start..].chunk_by(|one, other| one.key == other.key).peekable();
        while let Some(positions) = by_key.next() {
            let limits = self.limits(positions.iter().map(counter_at).collect(), calendar_time);
            let tag = if by_key.peek().is_some() { Tag::Key } else { Tag::LastKey };
            let entry = Entry { tag: tag as u8, key: positions[0].key, argument: U48(limits) };
            entry.put(&mut self.entries);
        }
        self.packed.order = order;
    }

    fn add_steps(&mut self, plan: &'a Plan, start: usize, calendar_time: Millis) {
        let (action, charges) = match &plan.action {
            Action::Apply => (ActionCode::Apply, &[][..]),
            Action::Look => (ActionCode::Look, &[][..]),
            Action::GiveBack(outcome) => (ActionCode::GiveBack, &outcome.readings[..]),
            Action::Merge(value) => return self.add_merge(self.packed.order[start].key, value),
        };
        let retry_key = self.number_of(plan.retry_key().as_ref());
        Entry { tag: Tag::Steps as u8, key: retry_key, argument: U48(0) }.put(&mut self.entries);
        let step_count = plan.counters.len() as u16;
        CallEntry { action: action as u8, step_count }.put(&mut self.entries);
        for (place, counter) in plan.counters.iter().enumerate() {
            let key = self.packed.order[start + place].key;
            self.add_step(counter, key, charges.get(place), calendar_time);
        }
    }

    fn add_merge(&mut self, key: u16, value: &[u8]) {
        let length = U48(value.len() as u64);
        Entry { tag: Tag::Merge as u8, key, argument: length }.put(&mut self.entries);
        self.entries.extend_from_slice(value);
    }

    /// A step that gives back has the `charge` that it undoes.
    fn add_step(&mut self, counter: &'a Counter, key: u16, charge: Option<&Reading>, time: Millis) {
        let extras = counter.extras();
        let limit = match charge {
            None => self.limits([counter].into_iter().collect(), time),
            Some(charge) => {
                let position = self.next_position();
                let (limit, _) = limit_entry(counter, time, self.has_regions);
                LimitEntry { amount: charge.taken as f64, ..limit }.put(&mut self.packed.bytes);
                position
            }
        };
        let cooldowns = extras.cooldowns.as_ref().map_or(&[][..], Cooldowns::lengths);
        let step = StepEntry {
            key,
            limit: U48(limit),
            receipt_key: self.number_of(extras.receipt_key.as_ref()),
            client_key: self.number_of(extras.client_key.as_ref()),
            was_granted: extras.was_granted,
            may_be_early: extras.may_be_early,
            cooldown_count: cooldowns.len() as u8,
            part_count: counter.parts.len() as u8,
            is_late: extras.late.is_some(),
            has_pool: extras.pool.is_some(),
            cooldown: cooldowns.first().map_or(0.0, |&length| length as f64),
            max_delay: extras.max_delay as f64,
            weight: extras.weight as f64,
        };
        step.put(&mut self.entries);
        for &length in cooldowns.iter().skip(1) {
            CooldownEntry { length: length as f64 }.put(&mut self.entries);
        }
        counter.parts.iter().for_each(|&part| put_part(part, &mut self.entries));
        if let Some(pool) = extras.pool {
            pool_entry(pool).put(&mut self.entries);
        }
        if let Some(&Reading { at, full_in, used, delay, .. }) = charge {
            let [at, ends, used, turn] = [at, at + full_in, used, at + delay].map(|it| it as f64);
            ChargeEntry { at, ends, used, turn }.put(&mut self.entries);
        } else if let Some(late) = extras.late {
            let numbers = [late.at, late.due, late.total, late.loss.into(), late.empty_at];
            let [at, due, total, loss, empty_at] = numbers.map(|it| it as f64);
            LateEntry { at, due, total, loss, empty_at }.put(&mut self.entries);
        }
    }

    /// Returns the position of these counters' limits, which are packed unless they have been.
    fn limits(&mut self, counters: SmallVec<[&'a Counter; 4]>, calendar_time: Millis) -> u64 {
        let is_the_same = |list: &&LimitList<'_>| {
            list.counters.len() == counters.len()
                && list.valid.contains(&calendar_time)
                && list.counters.iter().zip(&counters).all(|(one, other)| pack_alike(one, other))
        };
        if let Some(list) = self.lists.iter().rev().take(LISTS_SEARCHED).find(is_the_same) {
            return list.position;
        }
        let (position, mut valid) = (self.next_position(), 0..Millis::MAX);
        for (place, counter) in counters.iter().enumerate() {
            let (limit, period) = limit_entry(counter, calendar_time, self.has_regions);
            LimitEntry { is_last: place + 1 == counters.len(), ..limit }
                .put(&mut self.packed.bytes);
            valid = valid.start.max(period.start)..valid.end.min(period.end);
        }
        self.lists.push(LimitList { counters, valid, position });
        position
    }

    fn next_position(&self) -> u64 {
        self.packed.bytes.len() as u64 + 1
    }

    /// Gives the key's place among the run's keys, counted from 1, or 0 for no key.
    fn number_of(&mut self, key: Option<&Key>) -> u16 {
        let (Some(key), keys) = (key, &mut self.packed.keys) else { return 0 };
        // A client's counters mostly follow one another, and this spares their hashing.
        if keys.last() == Some(key) {
            return keys.len() as u16;
        }
        *self.key_numbers.entry(*key).or_insert_with(|| {
            keys.push(*key);
            keys.len() as u16
        })
    }

    pub fn finish(mut self) -> Packed {
        let mut header = Vec::new();
        Header { first_entry: U48(self.next_position()), ..self.header }.put(&mut header);
        self.packed.bytes[..header.len()].copy_from_slice(&header);
        self.packed.bytes.extend_from_slice(&self.entries);
        self.packed
    }
}

fn pool_entry(PoolTerms { class, classes, adapt, duration, is_error }: PoolTerms) -> PoolEntry {
    let part = |part: Option<Millionths>| f64::from(part.unwrap_or(0)) / f64::from(WHOLE);
    PoolEntry {
        class,
        classes,
        latency: adapt.and_then(|adapt| adapt.latency).unwrap_or(0) as f64,
        errors: part(adapt.and_then(|adapt| adapt.errors)),
        floor: part(adapt.map(|adapt| adapt.floor)),
        duration: duration.map_or(-1.0, |duration| duration as f64),
        error: is_error.map_or(-1.0, f64::from),
    }
}

/// Says whether batch.lua can charge the plan by itself, if all of it fits.
fn is_plain(plan: &Plan) -> bool {
    let is_plain = |counter: &Counter| {
        let has_no_records = |extras: &Extras| {
            (extras.receipt_key, extras.client_key, extras.ahead) == (None, None, 0)
                && extras.pool.is_none()
        };
        let is_plain_op = match (counter.op, counter.limit.kind) {
            (
                Op::Take | Op::Tally,
                Kind::SlidingWindow | Kind::TokenBucket { .. } | Kind::Quota,
            ) => true,
            // A key is written whole, which is only worth it beside a counter that takes.
            (Op::Check, Kind::SlidingWindow | Kind::Quota) => {
                plan.counters.iter().any(|other| other.op == Op::Take && other.key == counter.key)
            }
            _ => false,
        };
        // batch.lua adds first and compares afterwards, and a double rounds above the largest size.
        is_plain_op
            && counter.ceiling() < MAX_AMOUNT
            && (1..=counter.ceiling()).contains(&counter.amount)
            && counter.extras.as_deref().is_none_or(has_no_records)
    };
    plan.action == Action::Apply
        && plan.idempotency_key.is_none()
        && match plan.origin {
            None => plan.counters.iter().all(is_plain),
            Some(_) => is_plain_from_peer(&plan.counters),
        }
}

/// Says whether another region's operations only charge counters of one key, each once.
fn is_plain_from_peer(counters: &[Counter]) -> bool {
    counters.iter().enumerate().all(|(place, counter)| {
        counter.op == Op::Restore
            && counter.key == counters[0].key
            && counter.amount < MAX_AMOUNT
            && counter.extras.as_ref().is_some_and(|extras| extras.receipt_key.is_none())
            && counters[..place].iter().all(|earlier| earlier.id != counter.id)
    })
}

/// Says whether two counters have the same [`LimitEntry`].
fn pack_alike(one: &Counter, other: &Counter) -> bool {
    let terms = |extras: &Extras| {
        let due = extras.late.map(|late| late.due);
        (
            extras.shadow,
            extras.is_soft,
            extras.alternative,
            extras.is_unconditional,
            extras.ahead,
            due,
        )
    };
    (one.id, one.amount, one.op, one.limit) == (other.id, other.amount, other.op, other.limit)
        && (one.is_global, one.on_failure) == (other.is_global, other.on_failure)
        && one.extras.as_deref().map(terms) == other.extras.as_deref().map(terms)
        && (one.limit.kind != Kind::Quota || one.calendar == other.calendar)
}

/// Also gives the times for which the entry's periods are the right ones.
fn limit_entry(
    counter: &Counter,
    calendar_time: Millis,
    has_regions: bool,
) -> (LimitEntry, Range<Millis>) {
    let (limit, extras) = (counter.limit, counter.extras());
    let (period, always) = (limit.rate.period, 0..Millis::MAX);
    let (bounds, valid) = match (limit.kind, extras.late) {
        // A late operation belongs to the period that ends when it is due, whatever the calendar.
        (_, Some(late)) => ([0, late.due, MAX_AMOUNT], always),
        (Kind::Quota, None) => {
            let first = counter.calendar.around(period, calendar_time);
            let second = counter.calendar.around(period, first.end);
            ([first.start, first.end, second.end], first)
        }
        _ => ([0; 3], always),
    };
    let [starts, boundary, finish] = bounds.map(|time| time as f64);
    // Rounded to a double, one more than the largest size would equal it, and fit.
    let amount = if counter.amount > MAX_AMOUNT { u64::MAX } else { counter.amount };
    let sharing = match counter.on_failure {
        _ if !has_regions || !counter.is_global => Sharing::None,
        OnStoreFailure::Allow => Sharing::Unchecked,
        OnStoreFailure::Local => Sharing::ByTraffic,
        OnStoreFailure::Deny => Sharing::Even,
    };
    let entry = LimitEntry {
        id: counter.id,
        kind: limit.kind.code(),
        op: counter.op as u8,
        is_shadow: extras.shadow,
        is_alternative: extras.alternative,
        is_unconditional: extras.is_unconditional,
        sharing: sharing as u8,
        is_last: true,
        size: counter.ceiling() as f64 - extras.ahead as f64,
        amount: amount as f64,
        period: period.length() as f64,
        rate: limit.rate.count as f64,
        slot_width: slot_width(period.length()) as f64,
        starts,
        boundary,
        finish,
    };
    (entry, valid)
}
