//! The names of one sort in a policy (tiers, endpoints, limits or meters), numbered in the order
//! that they appear. Letter case does not tell two apart.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

#[derive(Debug, Default)]
pub struct Names {
    as_written: Vec<Arc<str>>,
    numbers: HashMap<Box<str>, usize>,
}

impl Names {
    /// The name's number, old or new.
    pub(super) fn add(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.numbers.insert(lowercase(name).into(), self.as_written.len());
            self.as_written.push(name.into());
            self.as_written.len() - 1
        })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.numbers.get(&*lowercase(name)).copied()
    }

    pub fn get(&self, number: usize) -> &Arc<str> {
        &self.as_written[number]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.as_written.iter().map(|name| &**name)
    }
}

/// Allocates only where there is something to change.
pub fn lowercase(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
        text.to_lowercase().into()
    } else {
        text.into()
    }
}
