//! Finds the first of many patterns that a text matches, without trying them all.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};
use smallvec::SmallVec;

use crate::policy::Glob;

/// The patterns of one node's children. Each has a `*`, and is filed under its two ends: the text
/// before its first `*` and the text after its last.
#[derive(Debug, Default)]
pub struct Patterns {
    in_order: Vec<(Box<str>, Glob)>,
    /// Each pair of lengths that some pattern's ends have.
    end_lengths: Vec<(usize, usize)>,
    /// The indexes of the patterns, by the hash of their ends.
    by_ends: HashMap<u64, SmallVec<[usize; 2]>>,
    hasher: RandomState,
}

impl Patterns {
    pub fn add(&mut self, pattern: &str) {
        let mut parts = pattern.split('*').map(str::as_bytes);
        let (start, end) =
            (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
        if !self.end_lengths.contains(&(start.len(), end.len())) {
            self.end_lengths.push((start.len(), end.len()));
        }
        self.by_ends
            .entry(self.hasher.hash_one((start, end)))
            .or_default()
            .push(self.in_order.len());
        self.in_order.push((pattern.into(), Glob::new(pattern)));
    }

    pub fn in_order(&self) -> impl Iterator<Item = &str> {
        self.in_order.iter().map(|(pattern, _)| &**pattern)
    }

    /// Gives the pattern that was added first among those that the text matches.
    pub fn first_match(&self, text: &str) -> Option<&str> {
        let matches = self.end_lengths.iter().filter_map(|&(start, end)| {
            let (start, rest) = text.as_bytes().split_at_checked(start)?;
            let end = &rest[rest.len().checked_sub(end)?..];
            let candidates = self.by_ends.get(&self.hasher.hash_one((start, end)))?;
            candidates.iter().find(|&&number| self.in_order[number].1.matches(text))
        });
        matches.min().map(|&number| &*self.in_order[number].0)
    }
}
