//! Chooses which calls a worker turns away when it has too many, so that a flood from one client
//! does not cost the others their answers.

use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::counters::Plan;

/// Clients are told apart by a hash, in this many groups.
const GROUPS: usize = 1_024;
/// The load is judged anew after each period of this length.
const PERIOD: Duration = Duration::from_millis(50);
/// One period of delays may be a mere stall, so it takes this many in a row to be behind.
const LATE_PERIODS: u8 = 2;
/// A call is late if it has waited for a fifth of its time before the worker starts on it. No wait
/// shorter than this is late, so that a caller cannot feign overload with tiny deadlines.
const MIN_LATE_WAIT: Duration = Duration::from_millis(4);
/// A call that has waited for this part of its time could hardly be answered in time. To turn it
/// away at once is what keeps the calls behind it from being late too.
const LONGEST_WAIT: f64 = 0.7;
/// This takes its place for a late call while the worker is behind.
const LONGEST_WAIT_WHEN_BEHIND: f64 = 0.3;
/// While the worker is behind, one in this many of a flood's calls is still decided.
const FLOOD_SAMPLE: u32 = 8;

/// Watches one worker's load, and admits calls to the store.
pub struct Overload {
    max_in_flight: u32,
    load: Mutex<WorkerLoad>,
}

struct WorkerLoad {
    in_flight: u32,
    groups: Box<[ClientGroup]>,
    period_began: Instant,
    /// Of this period's calls with a deadline, how many were on time and how many were late.
    on_time: u32,
    late: u32,
    late_periods: u8,
}

/// The clients whose keys have the same hash.
#[derive(Clone, Copy, Default)]
struct ClientGroup {
    in_flight: u32,
    calls: u32,
    /// It made a large part of the last period's calls.
    is_flooding: bool,
}

/// A call's place among those that wait for the store.
pub struct InFlightPlace<'a> {
    overload: &'a Overload,
    group: usize,
}

impl Overload {
    pub fn new(max_in_flight: u32) -> Self {
        let groups = vec![ClientGroup::default(); GROUPS].into();
        let period_began = Instant::now();
        let load =
            WorkerLoad { in_flight: 0, groups, period_began, on_time: 0, late: 0, late_periods: 0 };
        Self { max_in_flight, load: Mutex::new(load) }
    }

    /// Notes how long a call with this timeout has waited for the worker, and says whether it is
    /// still worth deciding.
    pub fn is_in_time(&self, waited: Duration, timeout: Duration) -> bool {
        let mut load = self.load.lock();
        let is_late = waited > MIN_LATE_WAIT.max(timeout / 5);
        load.late += u32::from(is_late);
        load.on_time += u32::from(!is_late);
        // While the worker is behind, its queue would settle at the longest wait that it accepts.
        // The calls that it then decided would all be answered too late, so it accepts far less.
        let is_behind = load.late_periods >= LATE_PERIODS;
        let longest_wait =
            if is_behind && is_late { LONGEST_WAIT_WHEN_BEHIND } else { LONGEST_WAIT };
        waited <= timeout.mul_f64(longest_wait)
    }

    /// Notes a call that was turned away after it had waited too long in the store's queue.
    pub fn note_shed(&self) {
        // It counts as several late calls, since it was counted as on time when it arrived, and
        // since even a few such calls show that the queue is full.
        self.load.lock().late += FLOOD_SAMPLE;
    }

    /// Gives the plan a place, or None if it is to be turned away. A report is never taken for part
    /// of a flood, since its usage would be lost. It gets no place only when the reserve is full.
    pub fn admit(&self, plan: &Plan, now: Instant) -> Option<InFlightPlace<'_>> {
        // Any of the keys may be the client's, and the others shared by all clients.
        let hashes = plan.counters.iter().map(|counter| counter.key.short_hash()).dedup();
        let index = hashes.fold(0, u32::wrapping_add) as usize % GROUPS;
        let is_report = plan.is_report();
        let load = &mut *self.load.lock();
        if now >= load.period_began + PERIOD {
            load.begin_period(now);
        }
        let group = &mut load.groups[index];
        group.calls += 1;
        // Past the bound, a quarter as many places again are kept for clients that hold few.
        let holds_few = group.in_flight <= self.max_in_flight / 64;
        let reserve = if holds_few || is_report { self.max_in_flight / 4 } else { 0 };
        let is_shed = load.in_flight >= self.max_in_flight.saturating_add(reserve)
            || group.is_flooding && !group.calls.is_multiple_of(FLOOD_SAMPLE) && !is_report;
        if is_shed {
            return None;
        }
        group.in_flight += 1;
        load.in_flight += 1;
        Some(InFlightPlace { overload: self, group: index })
    }
}

impl WorkerLoad {
    /// Judges the period that has ended: whether the worker is behind, and which groups flood it.
    fn begin_period(&mut self, now: Instant) {
        let was_late = self.late > self.on_time && now < self.period_began + 10 * PERIOD;
        self.late_periods = if was_late { self.late_periods.saturating_add(1) } else { 0 };
        let calls = self.groups.iter().map(|group| group.calls);
        let (most, all) = (calls.clone().max().unwrap_or(0), calls.sum::<u32>());
        for group in &mut self.groups {
            let is_heavy = group.calls > (most / 2).max(all / 16);
            group.is_flooding = self.late_periods >= LATE_PERIODS && is_heavy;
            group.calls = 0;
        }
        self.period_began = now;
        (self.on_time, self.late) = (0, 0);
    }
}

impl Drop for InFlightPlace<'_> {
    fn drop(&mut self) {
        let mut load = self.overload.load.lock();
        load.in_flight -= 1;
        load.groups[self.group].in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        counters::{Counter, Op},
        limit::{CounterId, Kind, Limit, Period, Rate},
        storage::Key,
    };

    fn plan(client: &str) -> Plan {
        let limit = Limit { kind: Kind::Quota, rate: Rate { count: 1, period: Period::Months(1) } };
        let id = CounterId::new("it", &limit);
        let take = |name| Counter::new(Key::new([name]), id, limit, Op::Take, 1);
        Plan::applying(vec![take("all clients"), take(client)])
    }

    /// In each period, a flood makes 800 calls and another client 300, each after this wait in
    /// milliseconds of its 20. Returns how many of each get a place.
    fn admitted(waits: &[u64]) -> Vec<[usize; 2]> {
        let (overload, start) = (Overload::new(10_000), Instant::now());
        let period = |(number, &wait): (u32, &u64)| {
            [("flood", 800), ("other", 300)].map(|(client, calls)| {
                let admit = |_: &usize| {
                    let place = overload.admit(&plan(client), start + PERIOD * number);
                    overload.is_in_time(Duration::from_millis(wait), Duration::from_millis(20));
                    place.is_some()
                };
                (0..calls).filter(admit).count()
            })
        };
        (1..).zip(waits).map(period).collect()
    }

    #[test]
    fn a_single_stall_sheds_nothing() {
        assert_eq!(admitted(&[0, 15, 0, 15, 0]), [[800, 300]; 5]);
    }

    #[test]
    fn lasting_overload_sheds_the_flood_alone_and_only_while_it_lasts() {
        let (all, few) = ([800, 300], [100, 300]);
        assert_eq!(admitted(&[9, 9, 9, 0, 0]), [all, all, few, few, all]);
    }

    #[test]
    fn only_a_worker_that_is_behind_turns_away_calls_that_have_half_their_time_left() {
        let (overload, start) = (Overload::new(100), Instant::now());
        let in_time = |period: u32, wait| {
            overload.admit(&plan("any"), start + PERIOD * period);
            overload.is_in_time(Duration::from_millis(wait), Duration::from_millis(20))
        };
        let calls = [(1, 10), (1, 15), (2, 10), (3, 10), (3, 5), (4, 1), (5, 10)];
        let verdicts = calls.map(|(period, wait)| in_time(period, wait));
        assert_eq!(verdicts, [true, false, true, false, true, true, true]);
    }

    #[test]
    fn a_client_that_holds_every_place_leaves_room_for_others() {
        let (overload, now) = (Overload::new(100), Instant::now());
        let held: Vec<_> = (0..300).filter_map(|_| overload.admit(&plan("flood"), now)).collect();
        assert_eq!((held.len(), overload.admit(&plan("other"), now).is_some()), (100, true));
    }
}
