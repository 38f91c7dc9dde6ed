//! A question as every front end puts it.

use std::borrow::Cow;

#[derive(Debug)]
pub struct Call<'a> {
    pub domain: &'a str,
    pub attributes: Attributes<'a>,
    pub ask: Ask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Let this many hits through. 0 asks whether one would pass, and charges nothing.
    Hits(u64),
    Refund(u64),
    /// The call is about something other than requests, which no limit counts.
    Nothing,
}

/// Names with values. A name may come several times, and its letter case does not matter.
#[derive(Debug, Default)]
pub struct Attributes<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Attributes<'_> {
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> + Clone {
        self.0
            .iter()
            .filter(move |(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    }
}

/// An empty value is left out: that is how gateways send a header that is missing.
impl<'a, Text: Into<Cow<'a, str>>> FromIterator<(Text, Text)> for Attributes<'a> {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(pairs.filter(|(_, value): &(_, Cow<'a, str>)| !value.is_empty()).collect())
    }
}
