//! The names of one sort in a policy (tiers, endpoints, limits or meters), numbered in the order
//! that they appear. Letter case does not tell two apart.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

/// A list of names, in which a name's index is its number.
#[derive(Debug, Default)]
pub struct Names {
    as_written: Vec<Arc<str>>,
    /// The number of each name, in lower case. A former name has the number of the present one.
    numbers: HashMap<Box<str>, usize>,
    /// The first name of each thing that has been renamed, by its number.
    originals: HashMap<usize, Arc<str>>,
}

impl Names {
    /// Gives the name's number, and adds the name if it is new.
    pub(super) fn add(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.numbers.insert(lowercase(name).into(), self.as_written.len());
            self.as_written.push(name.into());
            self.as_written.len() - 1
        })
    }

    /// Lets the thing of this number be found under a name that it had before.
    pub(super) fn add_former(&mut self, number: usize, name: &str) {
        self.numbers.insert(lowercase(name).into(), number);
        self.originals.entry(number).or_insert_with(|| lowercase(name).into());
    }

    /// The first name of the thing of this number, in lower case, if it has been renamed.
    pub(super) fn original(&self, number: usize) -> Option<&Arc<str>> {
        self.originals.get(&number)
    }

    /// The number of the thing that has this name, or had it before it was renamed.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.numbers.get(&*lowercase(name)).copied()
    }

    /// Gives each former name, in lower case, with the present one.
    pub(super) fn former(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.numbers.iter().map(|(name, &number)| (&**name, &*self.as_written[number]));
        all.filter(|(name, present)| *name != lowercase(present))
    }

    pub fn get(&self, number: usize) -> &Arc<str> {
        &self.as_written[number]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.as_written.iter().map(|name| &**name)
    }
}

/// Puts a text in lower case, and allocates only if there is something to change.
pub fn lowercase(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
        text.to_lowercase().into()
    } else {
        text.into()
    }
}
