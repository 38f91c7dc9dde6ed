//! A question as every front end puts it.

use std::{borrow::Cow, sync::Arc, time::Duration};

use crate::directory::Held;

#[derive(Debug)]
pub struct Call<'a> {
    pub domain: &'a str,
    pub attributes: Attributes<'a>,
    pub intent: Intent<'a>,
    /// Answer, and change nothing.
    pub dry_run: bool,
    /// The same for a call and its retries, and different for any other call.
    pub idempotency_key: Option<Arc<str>>,
    /// How long the caller will wait for the answer.
    pub timeout: Option<Duration>,
    pub held: Held,
}

impl<'a> Call<'a> {
    pub fn new(domain: &'a str, attributes: Attributes<'a>, intent: Intent<'a>) -> Self {
        Self {
            domain,
            attributes,
            intent,
            dry_run: false,
            idempotency_key: None,
            timeout: None,
            held: Held::default(),
        }
    }
}

#[derive(Debug)]
pub enum Intent<'a> {
    Ask(Ask<'a>),
    /// Always allowed.
    Report(Report<'a>),
    /// Reads the client's limits on all endpoints, but for those that the call's attributes rule out.
    Usage,
}

#[derive(Debug, Default)]
pub struct Ask<'a> {
    /// None if the call is not a request. 0 asks whether one would pass, and charges nothing.
    pub hits: Option<u64>,
    /// 0 asks whether any is left.
    pub meters: Amounts<'a>,
    /// Takes or renews a place under `concurrent` limits.
    pub lease: Option<Cow<'a, str>>,
    /// Names the meters' amounts as estimates, which a report may replace.
    pub reservation: Option<Cow<'a, str>>,
}

#[derive(Debug, Default)]
pub struct Report<'a> {
    pub spent: Amounts<'a>,
    /// Whose estimates `spent` replaces.
    pub reservation: Option<Cow<'a, str>>,
    pub refunded_hits: u64,
    pub refunded: Amounts<'a>,
    pub release: Option<Cow<'a, str>>,
    /// The lease or reservation is known to have been granted. A gateway also reports refused ones.
    pub was_granted: bool,
}

/// By meter. Several for one meter add up.
#[derive(Debug, Default)]
pub struct Amounts<'a>(pub Vec<(Cow<'a, str>, u64)>);

impl Amounts<'_> {
    pub fn of(&self, meter: &str) -> Option<u64> {
        self.0
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(meter))
            .map(|&(_, amount)| amount)
            .reduce(u64::saturating_add)
    }
}

impl Intent<'_> {
    pub fn meters(&self) -> impl Iterator<Item = (&str, u64)> {
        let lists = match self {
            Self::Ask(ask) => [&ask.meters.0[..], &[]],
            Self::Report(report) => [&report.spent.0[..], &report.refunded.0],
            Self::Usage => [&[][..], &[]],
        };
        lists.into_iter().flatten().map(|(name, amount)| (&**name, *amount))
    }
}

/// Names with values. A name may come several times, and its letter case does not matter.
#[derive(Debug, Default)]
pub struct Attributes<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl Attributes<'_> {
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> + Clone {
        self.pairs
            .iter()
            .filter(move |(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    }
}

/// An empty value is left out: that is how gateways send a header that is missing.
impl<'a, Text: Into<Cow<'a, str>>> FromIterator<(Text, Text)> for Attributes<'a> {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        let pairs = pairs.filter(|(_, value): &(_, Cow<'a, str>)| !value.is_empty()).collect();
        Self { pairs }
    }
}
