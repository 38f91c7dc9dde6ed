//! Notes which `per` values each client has in use, since a counter's key is a hash and the store
//! cannot tell. The notes say only where to look: what is used is read from the counters.
//!
//! A list is kept on boards that each cover a span of time. A row goes on the board of the span in
//! which its counter runs out, and so lasts at least as long as that counter.

use std::{
    cmp::Reverse,
    hash::{BuildHasher, Hash},
    sync::{
        OnceLock,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::{HashMap, fast::RandomState};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Scores, Update};
use crate::{
    limit::{Kind, Limit, Millis},
    storage::{Key, system_time},
};

/// This many values of one client's limit are read, and as many may wait to be written.
pub const MAX_VALUES: usize = 1_000;
/// Between two writes to the store, this many notes can wait. Only urgent ones pass the first bound.
const MAX_ROUTINE_NOTES: usize = 2_000;
const MAX_NOTES: usize = 10_000;
/// This many slots remember what has been noted. Together they take 1 MiB.
const SLOTS: usize = 1 << 18;
/// A span is a power of two, so that a small change of a limit keeps its boards. The shortest is
/// some nine minutes. A value that stays in use is noted again that often, in case its note is lost.
const MIN_SPAN: Millis = 1 << 19;
const MAX_SPAN: Millis = 1 << 39;
/// The low bits of a row's score say how full its counter was, and the others when that runs out.
const LEVELS: u64 = 32;

/// Names the list of one client's values under one limit.
pub struct ValueList {
    pub name: Key,
    pub span: Millis,
}

impl ValueList {
    fn board(&self, number: u64) -> String {
        format!("values {} {number} {}", self.span, self.name.as_str())
    }

    /// Names the boards of the counters that may be in use now.
    pub(super) fn current_boards(&self) -> [String; 2] {
        let now = system_time() / self.span;
        [now, now + 1].map(|number| self.board(number))
    }
}

/// Gives a span that is a little longer than the limit takes to forget all that was used.
pub fn span_of(limit: &Limit) -> Millis {
    let period = limit.rate.period.length();
    let length = period.saturating_mul(limit.size().div_ceil(limit.rate.count.max(1)).max(1));
    length.saturating_add(length / 16).clamp(MIN_SPAN, MAX_SPAN).next_power_of_two()
}

/// Says how full a counter is, on a scale that rises each time its usage doubles.
pub fn level_of(used: u64, limit: &Limit) -> u64 {
    match limit.size() {
        _ if used == 0 => 0,
        size if used >= size => LEVELS - 1,
        size => (LEVELS - 2).saturating_sub((size.ilog2() - used.ilog2()).into()).max(1),
    }
}

/// Gives the score of a counter that is read `at` this time, and `ends` at another. A quota's past
/// period ranks below its present one, and within a period the fuller counter ranks higher.
pub fn score_of(limit: &Limit, at: Millis, ends: Millis, level: u64) -> u64 {
    let span = span_of(limit);
    let step = if limit.kind == Kind::Quota { MIN_SPAN } else { span };
    (ends.min(at + span) | (step - 1)) / LEVELS * LEVELS + level
}

/// Gives the rows that may still be in use, each once, those that were fullest first.
pub(super) fn fullest_rows(rows: Scores) -> Vec<String> {
    let now = system_time();
    let rows = rows.into_iter().filter(|&(_, score)| score + LEVELS > now);
    let rows = rows.sorted_by_key(|&(_, score)| Reverse(score % LEVELS));
    rows.map(|(row, _)| row).unique().take(MAX_VALUES).collect()
}

/// The notes that wait to be written. A call that repeats one takes no lock and writes nothing.
#[derive(Default)]
pub struct UsedValues {
    /// Each slot holds a part of the hash of a note that has been taken.
    slots: OnceLock<Box<[AtomicU32]>>,
    hasher: RandomState,
    count: AtomicUsize,
    /// The key is the name of the board.
    waiting: Mutex<HashMap<String, Update>>,
}

impl UsedValues {
    /// Takes a note of a counter with this score, unless it has lately done so or has no room. Only
    /// then does it call `describe`, for the counter's list and row.
    pub fn note(
        &self,
        counter: impl Hash,
        at: Millis,
        score: u64,
        is_urgent: bool,
        describe: impl FnOnce() -> (ValueList, String),
    ) {
        if self.count.load(Relaxed) >= if is_urgent { MAX_NOTES } else { MAX_ROUTINE_NOTES } {
            return;
        }
        let slots = self.slots.get_or_init(|| (0..SLOTS).map(|_| AtomicU32::new(0)).collect());
        let hash = self.hasher.hash_one((counter, score, at / MIN_SPAN));
        let (slot, mark) = (&slots[hash as usize % SLOTS], (hash >> 32) as u32);
        if slot.load(Relaxed) == mark {
            return;
        }
        let (list, row) = describe();
        let number = score / list.span;
        let mut waiting = self.waiting.lock();
        let update = waiting.entry(list.board(number)).or_insert_with_key(|board| Update {
            board: board.clone(),
            scores: Scores::new(),
            keeps_highest: true,
            expires: (number + 1) * list.span,
        });
        // One client's flood of values must leave room for those of others.
        if update.scores.len() < MAX_VALUES {
            update.scores.push((row, score));
            self.count.fetch_add(1, Relaxed);
            slot.store(mark, Relaxed);
        }
    }

    pub(super) fn take(&self) -> Vec<Update> {
        let mut waiting = self.waiting.lock();
        self.count.store(0, Relaxed);
        std::mem::take(&mut *waiting).into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::{Period, Rate};

    const DAY: Millis = 86_400_000;

    #[test]
    fn a_row_is_on_a_board_that_is_read_for_as_long_as_its_counter_lasts() {
        let rate = |period| Rate { count: 100, period };
        let mut random = fastrand::Rng::with_seed(1);
        for (kind, period, lasts) in [
            (Kind::Quota, Period::Months(1), 31 * DAY),
            (Kind::SlidingWindow, Period::Fixed(1_000), 1_032),
            (Kind::SlidingWindow, Period::Fixed(1 << 30), (1 << 30) + (1 << 25)),
            (Kind::TokenBucket { burst: 700 }, Period::Fixed(DAY), 7 * DAY),
        ] {
            let limit = Limit { kind, rate: rate(period) };
            for _ in 0..1_000 {
                let at = random.u64(1 << 40..1 << 41);
                let ends = at + random.u64(1..=lasts);
                let (score, span) = (score_of(&limit, at, ends, 7), span_of(&limit));
                assert!(score + LEVELS > ends && score % LEVELS == 7);
                assert!((ends / span..=at / span + 1).contains(&(score / span)));
            }
        }
    }
}
