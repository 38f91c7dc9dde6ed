//! One descriptor of a call, as the request states it.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::{
    compat::domain::FixedWindow,
    proto::envoy::{Entry, RateLimitRequest},
};

/// Envoy AI Gateway names a backend and its model by these keys.
pub const BACKEND_KEYS: [&str; 2] = ["backend_name", "model_name_override"];

/// A list of keys and values, with what the call asks of the limit that they lead to.
pub struct Descriptor<'a> {
    pub entries: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 2]>,
    pub hits: u64,
    /// The hits are given back.
    pub refunds: bool,
    /// A limit that the descriptor brings holds in place of the policy's.
    pub limit: Option<FixedWindow>,
}

impl<'a> Descriptor<'a> {
    pub fn all_of(request: &'a RateLimitRequest) -> Vec<Self> {
        let hits_of_call = u64::from(request.hits_addend.max(1));
        let descriptors = request.descriptors.iter().map(|descriptor| Self {
            entries: descriptor.entries.iter().map(Entry::texts).collect(),
            hits: descriptor.hits_addend.map_or(hits_of_call, |hits| hits.value),
            refunds: descriptor.is_negative_hits,
            limit: descriptor.limit.map(|limit| FixedWindow {
                count: limit.requests_per_unit,
                unit: limit.unit.try_into().unwrap_or_default(),
                multiplier: limit.unit_multiplier.map(|multiplier| multiplier.value),
            }),
        });
        descriptors.collect()
    }

    /// Gives its values for the [`BACKEND_KEYS`], if it has either.
    pub fn backend(&self) -> Option<[&str; 2]> {
        let value_of = |name| self.entries.iter().rfind(|(key, _)| key == name);
        let backend = BACKEND_KEYS.map(|name| value_of(name).map_or("", |(_, value)| &**value));
        Some(backend).filter(|backend| *backend != ["", ""])
    }
}
