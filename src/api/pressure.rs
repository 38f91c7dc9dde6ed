//! Keeps the line of calls that wait for a worker short enough for their deadlines. Otherwise an
//! overloaded worker would start every call too late, and answer none in time.

use std::time::{Duration, Instant};

/// The allowance changes this often. One period of delays may be a mere stall, so it takes two.
const PERIOD: Duration = Duration::from_millis(50);
const MIN_ALLOWANCE: usize = 16;
/// A call waits about as long again in the socket, for the store, and for its answer to be sent.
const WAITS_IN_A_CALL: u32 = 4;

pub struct Pressure {
    waiting: usize,
    allowance: usize,
    period: Period,
    was_late: bool,
}

struct Period {
    began: Instant,
    most_waiting: usize,
    is_late: bool,
}

impl Period {
    fn new(began: Instant) -> Self {
        Self { began, most_waiting: 0, is_late: false }
    }
}

impl Pressure {
    pub fn new(now: Instant) -> Self {
        Self { waiting: 0, allowance: usize::MAX, period: Period::new(now), was_late: false }
    }

    /// False if the call is to be turned away.
    pub fn join(&mut self, now: Instant) -> bool {
        if now - self.period.began >= PERIOD {
            self.adapt(now);
        }
        let has_room = self.waiting < self.allowance;
        self.waiting += usize::from(has_room);
        self.period.most_waiting = self.period.most_waiting.max(self.waiting);
        has_room
    }

    pub fn leave(&mut self, waited: Duration, patience: Duration) {
        self.waiting -= 1;
        self.period.is_late |= waited > patience / WAITS_IN_A_CALL;
    }

    fn adapt(&mut self, now: Instant) {
        let Period { began, most_waiting, is_late } =
            std::mem::replace(&mut self.period, Period::new(now));
        let is_over = now - began > 10 * PERIOD || most_waiting < self.allowance / 2 && !is_late;
        self.allowance = match (is_late, self.was_late || self.allowance < usize::MAX) {
            _ if is_over => usize::MAX,
            (true, true) => (most_waiting / 2).max(MIN_ALLOWANCE),
            _ => self.allowance.saturating_add(self.allowance / 16),
        };
        self.was_late = is_late && !is_over;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each period this many calls come at once, and each takes 20 µs. Returns how many get in.
    fn admitted(bursts: &[usize]) -> Vec<usize> {
        let start = Instant::now();
        let mut pressure = Pressure::new(start);
        let admit = |(number, &burst): (u32, &usize)| {
            let count = (0..burst).filter(|_| pressure.join(start + PERIOD * number)).count();
            for place in 0..count as u32 {
                pressure.leave(Duration::from_micros(20) * place, Duration::from_millis(20));
            }
            count
        };
        (0..).zip(bursts).map(admit).collect()
    }

    #[test]
    fn a_single_burst_is_not_shed() {
        let bursts = [100, 5_000, 200, 5_000, 200];
        assert_eq!(admitted(&bursts), bursts);
    }

    #[test]
    fn lasting_overload_is_cut_to_what_starts_in_time_and_only_while_it_lasts() {
        let admitted = admitted(&[&[2_000; 40][..], &[10, 1_000]].concat());
        assert!(admitted[5..40].iter().all(|count| (120..=270).contains(count)), "{admitted:?}");
        assert_eq!(admitted[40..], [10, 1_000]);
    }
}
