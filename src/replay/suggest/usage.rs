//! One client's hits over time, boiled down as they come so that its size has a bound.

use std::collections::VecDeque;

use crate::limit::Millis;

/// The lengths, in minutes, of the stretches whose peaks are kept.
pub const STRETCHES: [u64; 6] = [2, 4, 8, 15, 30, 60];

/// Hits by slot of time, oldest first, for the last 60 slots.
#[derive(Default)]
struct Recent {
    slots: VecDeque<(u64, u64)>,
    sum: u64,
}

impl Recent {
    fn add(&mut self, slot: u64, hits: u64) {
        while let Some(&(_, old)) = self.slots.front().filter(|(first, _)| first + 60 <= slot) {
            self.sum = self.sum.saturating_sub(old);
            self.slots.pop_front();
        }
        match self.slots.back_mut() {
            Some((last, sum)) if *last == slot => *sum = sum.saturating_add(hits),
            _ => self.slots.push_back((slot, hits)),
        }
        self.sum = self.sum.saturating_add(hits);
    }
}

#[derive(Default)]
pub struct Meter {
    usage: Usage,
    seconds: Recent,
    minutes: Recent,
    /// Of the last hit.
    minute: u64,
    this_hour: u64,
    this_day: u64,
    /// Sorted: a number of hits, and how many hours of the clock had that many.
    hours: Vec<(u64, u64)>,
}

/// In hits.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub requests: u64,
    /// The median of the hours in which it called.
    pub usual_hour: u64,
    /// The most in any 60 seconds.
    pub burst: u64,
    /// The most in each of [`STRETCHES`].
    pub peaks: [u64; STRETCHES.len()],
    /// Of the days of UTC.
    pub peak_day: u64,
}

impl Usage {
    pub fn peak_hour(&self) -> u64 {
        self.peaks[STRETCHES.len() - 1]
    }
}

impl Meter {
    /// In the order of time.
    pub fn add(&mut self, at: Millis, hits: u64) {
        let minute = at / 60_000;
        if minute != self.minute {
            self.close_minute();
            if minute / 60 != self.minute / 60 {
                self.close_hour();
            }
            if minute / 1440 != self.minute / 1440 {
                self.this_day = 0;
            }
            self.minute = minute;
        }
        self.seconds.add(at / 1000, hits);
        self.minutes.add(minute, hits);
        self.this_hour = self.this_hour.saturating_add(hits);
        self.this_day = self.this_day.saturating_add(hits);
        self.usage.requests += 1;
        self.usage.burst = self.usage.burst.max(self.seconds.sum);
        self.usage.peak_day = self.usage.peak_day.max(self.this_day);
    }

    pub fn finish(mut self) -> Usage {
        self.close_minute();
        self.close_hour();
        let half = self.hours.iter().map(|(_, hours)| hours).sum::<u64>().div_ceil(2);
        let mut seen = 0;
        let median = self.hours.iter().find(|(_, hours)| {
            seen += hours;
            seen >= half
        });
        Usage { usual_hour: median.map_or(0, |(hits, _)| *hits), ..self.usage }
    }

    fn close_minute(&mut self) {
        let (mut newest_first, mut sum) = (self.minutes.slots.iter().rev().peekable(), 0_u64);
        for (peak, length) in self.usage.peaks.iter_mut().zip(STRETCHES) {
            while let Some((_, hits)) = newest_first.next_if(|(at, _)| at + length > self.minute) {
                sum = sum.saturating_add(*hits);
            }
            *peak = sum.max(*peak);
        }
    }

    fn close_hour(&mut self) {
        let hits = std::mem::take(&mut self.this_hour);
        match self.hours.binary_search_by_key(&hits, |(hits, _)| *hits) {
            Ok(place) => self.hours[place].1 += 1,
            Err(place) if hits > 0 => self.hours.insert(place, (hits, 1)),
            Err(_) => {}
        }
    }
}
