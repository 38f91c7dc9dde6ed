//! Keeps the highest scores among more names than there is room for.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;
use itertools::Itertools;

/// Scores by name. When the table is full, the lower half of the scores goes, so that a flood of
/// names that come once cannot push out a name that keeps coming.
pub struct ScoreTable<Name> {
    scores: HashMap<Name, u64>,
    capacity: usize,
}

impl<Name: Eq + Hash> ScoreTable<Name> {
    pub fn new(capacity: usize) -> Self {
        Self { scores: HashMap::default(), capacity }
    }

    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn is_empty(&self) -> bool {
        self.scores.is_empty()
    }

    /// Gives the name's score, which starts at 0. What goes to make room is handed to `evicted`.
    pub fn score(&mut self, name: Name, mut evicted: impl FnMut(Name, u64)) -> &mut u64 {
        if self.scores.len() >= self.capacity {
            let mut scores = self.scores.values().copied().collect_vec();
            let (_, &mut median, _) = scores.select_nth_unstable(self.scores.len() / 2);
            let lower_half = self.scores.extract_if(|_, score| *score <= median);
            lower_half.for_each(|(name, score)| evicted(name, score));
        }
        self.scores.entry(name).or_default()
    }

    /// Adds to the name's score, or with `keeps_highest` raises the score to this value.
    pub fn add(&mut self, name: Name, value: u64, keeps_highest: bool) {
        let score = self.score(name, |_, _| {});
        *score = if keeps_highest { value.max(*score) } else { *score + value };
    }

    /// Takes out up to `count` names, those with the highest scores.
    pub fn take_highest(&mut self, count: usize) -> Vec<(Name, u64)> {
        let lowest =
            self.scores.values().map(|&score| Reverse(score)).k_smallest(count).next_back();
        let lowest = lowest.map_or(0, |Reverse(score)| score);
        let mut taken = self.scores.extract_if(|_, score| *score > lowest).collect_vec();
        let room = count - taken.len();
        taken.extend(self.scores.extract_if(|_, score| *score == lowest).take(room));
        taken
    }

    /// Takes out all names, in no order.
    pub fn drain(&mut self) -> impl Iterator<Item = (Name, u64)> {
        self.scores.drain()
    }
}
