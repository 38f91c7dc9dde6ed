//! A meter that the policy declares, and the prices by which other meters are charged to it.

use std::sync::Arc;

use super::{Glob, lowercase};
use crate::limit::Notation;

/// An entry of `meters`.
#[derive(Debug)]
pub struct Meter {
    /// The name is in lower case.
    pub name: Arc<str>,
    pub notation: Notation,
    /// The attribute whose value chooses the price. Without one, there is at most one price.
    pub by: Option<Box<str>>,
    /// The meters that any of its prices name.
    pub inputs: Vec<PriceInput>,
    pub prices: Vec<Price>,
}

/// A meter that has a price, such as `output`.
#[derive(Debug)]
pub struct PriceInput {
    /// The name is in lower case.
    pub name: Arc<str>,
    /// This hash of the name stands for it in a reservation's receipt.
    pub tag: u64,
}

/// What each input costs, for the values of `by` that match one pattern.
#[derive(Debug)]
pub struct Price {
    /// The pattern is in lower case.
    pub pattern: Glob,
    /// One unit of an input costs its numerator over the `denominator`. They are in the order of
    /// the meter's inputs, and an input past the end is free.
    pub(super) numerators: Vec<u128>,
    pub(super) denominator: u128,
    /// The price in words, as in `$15 for 1M input and $75 for 1M output`.
    pub sentence: String,
}

impl Meter {
    /// Finds the first price that matches a value of `by`. Letter case plays no part, so that a
    /// client cannot spell its way to a lower price.
    pub fn price_for(&self, value: &str) -> Option<&Price> {
        let value = lowercase(value.trim());
        self.prices.iter().find(|price| price.pattern.matches(&value))
    }

    /// Words each price, with the calls that it is for.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        self.prices.iter().map(|Price { pattern, sentence, .. }| match &self.by {
            Some(by) => format!("{sentence}, when {by} is {pattern}"),
            None => sentence.clone(),
        })
    }
}

/// Which way a fraction of the smallest amount goes.
#[derive(Clone, Copy)]
pub enum Rounding {
    Up,
    Down,
}

impl Price {
    /// Gives what these amounts of the meter's inputs cost together. It rounds only their sum.
    pub fn cost(&self, amounts: &[Option<u64>], rounding: Rounding) -> u64 {
        let costs = amounts
            .iter()
            .zip(&self.numerators)
            .map(|(amount, numerator)| numerator.saturating_mul(amount.unwrap_or_default().into()));
        // The denominator is so small that a sum which saturates is still above any limit.
        let sum = costs.fold(0, u128::saturating_add);
        let cost = match rounding {
            Rounding::Up => sum.div_ceil(self.denominator),
            Rounding::Down => sum / self.denominator,
        };
        cost.try_into().unwrap_or(u64::MAX)
    }
}
