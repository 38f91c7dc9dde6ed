//! Holds the sizes that a limit has for some values of its `per` attributes, and finds the one
//! that holds for a counter.

use std::{iter, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Mistake, PerValue, Rule, Selector, lowercase};

/// Who has set a rule's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeSource {
    Policy,
    Override,
    SelfService,
    /// The rule is a balance, and its size is the sum of a tenant's credits.
    Credits,
}

/// The size of the counters that one selector picks.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueSize {
    /// This rule has the selector.
    pub rule: Rule,
    /// A cap has this. It gives no value more than this rule would.
    pub ceiling: Option<Arc<Rule>>,
}

/// A list of sizes, of which the first that matches counts. It has an index, so that a call's cost
/// does not grow with the number of values that are named in full.
#[derive(Debug, PartialEq)]
pub struct ValueSizes {
    sizes: Vec<ValueSize>,
    /// This has the positions of the sizes whose selectors name a value, by that in lower case.
    by_value: HashMap<Box<str>, SmallVec<[usize; 1]>>,
    /// These are the positions of the other sizes.
    patterns: Vec<usize>,
    has_secrets: bool,
}

impl ValueSizes {
    /// Keeps the first size of each selector. It gives None if there is no size.
    pub fn new(sizes: impl IntoIterator<Item = ValueSize>) -> Option<Arc<Self>> {
        let text = |size: &ValueSize| size.rule.selector.as_ref().map(Selector::to_string);
        let sizes = sizes.into_iter().unique_by(text).collect_vec();
        let mut by_value = HashMap::<_, SmallVec<_>>::default();
        let (mut patterns, mut has_secrets) = (Vec::new(), false);
        for (position, size) in sizes.iter().enumerate() {
            match size.rule.selector.iter().flat_map(Selector::exact_values).last() {
                Some((value, is_secret)) => {
                    by_value.entry(lowercase(value).into()).or_default().push(position);
                    has_secrets |= is_secret;
                }
                None => patterns.push(position),
            }
        }
        (!sizes.is_empty()).then(|| Arc::new(Self { sizes, by_value, patterns, has_secrets }))
    }

    pub fn sizes(&self) -> &[ValueSize] {
        &self.sizes
    }

    fn find(&self, values: &[PerValue<'_>]) -> Option<&ValueSize> {
        let first_match = |positions: &[usize]| {
            positions.iter().copied().find(|&position| {
                self.sizes[position].rule.selector.as_ref().is_some_and(|it| it.matches(values))
            })
        };
        let texts = values.iter().map(|value| lowercase(value.text));
        let hashes = values.iter().filter(|_| self.has_secrets).map(PerValue::hashed);
        let named = texts.chain(hashes).filter_map(|text| first_match(self.by_value.get(&*text)?));
        named.chain(first_match(&self.patterns)).min().map(|position| &self.sizes[position])
    }
}

impl Rule {
    /// Gives the rule that holds for the counter with these values.
    pub fn for_values(&self, values: &[PerValue<'_>]) -> &Self {
        let Some(size) = self.by_value.as_ref().and_then(|sizes| sizes.find(values)) else {
            return self;
        };
        let most = size.ceiling.as_ref().map(|ceiling| ceiling.for_values(values));
        most.filter(|most| !size.rule.fits_within(most)).unwrap_or(&size.rule)
    }

    /// Gives the sizes that some of its values have, in the order in which they count.
    pub fn value_sizes(&self) -> &[ValueSize] {
        self.by_value.as_ref().map_or(&[], |sizes| sizes.sizes())
    }

    /// Gives this rule, and the rule of each size that some of its values have.
    pub fn with_value_rules(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.value_sizes().iter().map(|size| &size.rule))
    }

    /// Says whether the rule is `unlimited` for all of its values.
    pub fn is_off(&self) -> bool {
        self.unlimited && self.by_value.is_none()
    }

    /// Says whether the other rule lets through all that this one does, on the same counter.
    pub fn fits_within(&self, other: &Self) -> bool {
        other.unlimited
            || !self.unlimited
                && self.counter == other.counter
                && self.limit.rate.count <= other.limit.rate.count
                && self.limit.size() <= other.limit.size()
    }

    /// Says whether this rule would not see what has been counted under the other.
    pub fn counts_apart_from(&self, other: &Self) -> bool {
        !self.unlimited && !other.unlimited && self.counter != other.counter
    }

    /// Gives the rule that has this size, which is in the short form, for the selected values.
    pub fn resized_for(&self, selector: &Selector, size: &str) -> Result<Self, Mistake> {
        Ok(self.resized(size)?.only_for(Some(selector)))
    }

    /// Makes this rule the rule of the selected values.
    pub fn only_for(mut self, selector: Option<&Selector>) -> Self {
        self.options.value_sizes = None;
        Self { selector: selector.cloned(), by_value: None, ..self }
    }
}
