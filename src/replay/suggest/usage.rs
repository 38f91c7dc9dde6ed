//! Sums up one client's hits as they come, in memory that has a bound.

use std::collections::VecDeque;

use crate::limit::Millis;

/// A client's peak is kept for a window of each of these lengths, in minutes.
pub const PEAK_WINDOWS: [u64; 6] = [2, 4, 8, 15, 30, 60];

/// The sum of the hits in the last 60 slots of time.
#[derive(Default)]
struct RollingSum {
    /// The number and the hits of each slot that has any, oldest first.
    slots: VecDeque<(u64, u64)>,
    sum: u64,
}

impl RollingSum {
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

/// A recorder of one client's hits, which gives its usage at the end.
#[derive(Default)]
pub struct UsageRecorder {
    usage: UsageStats,
    seconds: RollingSum,
    minutes: RollingSum,
    /// The minute of the last hit.
    minute: u64,
    this_hour: u64,
    this_day: u64,
    /// A sorted histogram: each entry is a number of hits, and how many hours had that many.
    hours: Vec<(u64, u64)>,
}

/// How much one client used. All figures but `requests` are in hits.
#[derive(Clone, Copy, Default)]
pub struct UsageStats {
    pub requests: u64,
    /// The median of the hours in which the client called.
    pub usual_hour: u64,
    /// The most hits in any 60 seconds.
    pub burst: u64,
    /// The most hits in a window of each of the lengths in [`PEAK_WINDOWS`].
    pub peaks: [u64; PEAK_WINDOWS.len()],
    /// The most hits in any day of UTC.
    pub peak_day: u64,
}

impl UsageStats {
    pub fn peak_hour(&self) -> u64 {
        self.peaks[PEAK_WINDOWS.len() - 1]
    }
}

impl UsageRecorder {
    /// Adds a call. Calls must come in the order of their times.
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

    pub fn finish(mut self) -> UsageStats {
        self.close_minute();
        self.close_hour();
        let half = self.hours.iter().map(|(_, hours)| hours).sum::<u64>().div_ceil(2);
        let mut seen = 0;
        let median = self.hours.iter().find(|(_, hours)| {
            seen += hours;
            seen >= half
        });
        UsageStats { usual_hour: median.map_or(0, |(hits, _)| *hits), ..self.usage }
    }

    /// Updates the peaks with the windows that end in the last minute.
    fn close_minute(&mut self) {
        let mut newest_first = self.minutes.slots.iter().rev().peekable();
        let mut sum = 0_u64;
        for (peak, length) in self.usage.peaks.iter_mut().zip(PEAK_WINDOWS) {
            while let Some((_, hits)) = newest_first.next_if(|(at, _)| at + length > self.minute) {
                sum = sum.saturating_add(*hits);
            }
            *peak = sum.max(*peak);
        }
    }

    /// Adds the last hour to the histogram.
    fn close_hour(&mut self) {
        let hits = std::mem::take(&mut self.this_hour);
        match self.hours.binary_search_by_key(&hits, |(hits, _)| *hits) {
            Ok(index) => self.hours[index].1 += 1,
            Err(index) if hits > 0 => self.hours.insert(index, (hits, 1)),
            Err(_) => {}
        }
    }
}
