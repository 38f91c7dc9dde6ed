//! A call, in the form that every front end puts it in.

use std::{borrow::Cow, sync::Arc, time::Duration};

use crate::{
    directory::PinnedTenant,
    limit::Millis,
    policy::{ResponseStatus, attribute::REQUEST_ID},
};

const MAX_REQUEST_ID_BYTES: usize = 128;

/// One question to the limiter.
#[derive(Debug)]
pub struct Call<'a> {
    pub domain: &'a str,
    pub attributes: Attributes<'a>,
    pub intent: Intent<'a>,
    /// The call is answered as usual, and changes nothing.
    pub dry_run: bool,
    /// This is the same for a call and its retries, and different for any other call.
    pub idempotency_key: Option<Arc<str>>,
    /// How long the caller will wait for the answer.
    pub timeout: Option<Duration>,
    /// This keeps the tenant's entry from the directory alive while the decision borrows from it.
    pub pinned: PinnedTenant,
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
            pinned: PinnedTenant::default(),
        }
    }
}

/// What a call wants done.
#[derive(Clone, Debug)]
pub enum Intent<'a> {
    /// It asks whether some work may go ahead, and is charged if so.
    Ask(Ask<'a>),
    /// It tells of work that is done, and is always allowed.
    Report(UsageReport<'a>),
    /// It reads the client's limits on all endpoints, except for those that its attributes rule
    /// out.
    Usage,
}

/// What a call asks for.
#[derive(Clone, Debug, Default)]
pub struct Ask<'a> {
    /// The number of requests, or None if the call is not a request. 0 asks whether one would pass,
    /// and charges nothing.
    pub hits: Option<u64>,
    /// The amount of each meter. 0 asks whether any is left.
    pub meters: Amounts<'a>,
    /// The ID under which the call takes or renews a place under `concurrent` limits, and takes a
    /// hit under those with `count`.
    pub lease: Option<Cow<'a, str>>,
    /// An ID marks the meters' amounts as estimates, which a report may replace.
    pub reservation: Option<Cow<'a, str>>,
    /// The status of the response, which is known beforehand only when a log is replayed.
    pub status: Option<ResponseStatus>,
}

/// What a call says was spent, is given back or has ended.
#[derive(Clone, Debug, Default)]
pub struct UsageReport<'a> {
    pub spent: Amounts<'a>,
    /// The ID of the reservation whose estimates `spent` replaces.
    pub reservation: Option<Cow<'a, str>>,
    pub refunded_hits: u64,
    pub refunded: Amounts<'a>,
    /// The ID of the lease that has ended.
    pub release: Option<Cow<'a, str>>,
    /// The status of the response with which that lease has ended, if it is known.
    pub status: Option<ResponseStatus>,
    /// How long that response took, if it is known.
    pub duration: Option<Millis>,
    /// The lease or reservation is known to have been granted. A gateway also reports refused ones.
    pub was_granted: bool,
}

/// Amounts with the names of their meters. Several for one meter add up.
#[derive(Clone, Debug, Default)]
pub struct Amounts<'a>(pub Vec<(Cow<'a, str>, u64)>);

impl Amounts<'_> {
    /// Gives the sum for this meter, or None if the call does not name it.
    pub fn of(&self, meter: &str) -> Option<u64> {
        self.0
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(meter))
            .map(|&(_, amount)| amount)
            .reduce(u64::saturating_add)
    }
}

impl Intent<'_> {
    /// Gives each meter that the call names, with its amount.
    pub fn meters(&self) -> impl Iterator<Item = (&str, u64)> {
        let lists = match self {
            Self::Ask(ask) => [&ask.meters.0[..], &[]],
            Self::Report(report) => [&report.spent.0[..], &report.refunded.0],
            Self::Usage => [&[][..], &[]],
        };
        lists.into_iter().flatten().map(|(name, amount)| (&**name, *amount))
    }
}

/// The names and values that describe a call. A name may come several times, and its letter case
/// does not matter.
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

    /// Gives the request's ID. A client may have chosen it, so one that is not short and plain text
    /// is ignored.
    pub fn request_id(&self) -> Option<&str> {
        let is_plain = |id: &&str| {
            id.len() <= MAX_REQUEST_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        self.values(REQUEST_ID).filter(is_plain).last()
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
