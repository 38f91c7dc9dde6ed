//! Descriptors in quota mode. Those that name the same backend and model are a group, which is
//! exhausted once any of them is over. A call is refused only if all of its groups are exhausted.

use itertools::Itertools;

use super::{Descriptor, Status};
use crate::policy::FormatSettings;

/// The keys by which Envoy AI Gateway names a group.
pub const BACKEND_KEYS: [&str; 2] = ["backend_name", "model_name_override"];

impl Descriptor<'_> {
    /// Its values for the [`BACKEND_KEYS`], if it has either.
    pub fn backend(&self) -> Option<[&str; 2]> {
        let value_of = |name| self.entries.iter().rfind(|(key, _)| key == name);
        let backend = BACKEND_KEYS.map(|name| value_of(name).map_or("", |(_, value)| &**value));
        Some(backend).filter(|backend| *backend != ["", ""])
    }
}

/// The groups of one call, each as the places of its descriptors.
pub struct Quotas(Vec<Vec<usize>>);

impl Quotas {
    pub fn new(
        settings: &FormatSettings,
        descriptors: &[Descriptor<'_>],
        statuses: &[Status<'_>],
    ) -> Self {
        let is_quota = |status: &Status<'_>| match status {
            Status::Free => settings.quota_mode,
            Status::Unlimited => false,
            Status::Counted(counted) => counted.in_quota_mode,
        };
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for place in statuses.iter().positions(is_quota) {
            // One that names no backend is a group by itself.
            let backend = descriptors[place].backend();
            let has_the_same =
                |first: usize| backend.is_some() && descriptors[first].backend() == backend;
            match groups.iter_mut().find(|group| has_the_same(group[0])) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }
        Self(groups)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether there are groups, and each has a descriptor at a place that passes the test.
    pub fn each_has(&self, test: impl Fn(usize) -> bool) -> bool {
        !self.0.is_empty() && self.0.iter().all(|group| group.iter().any(|&place| test(place)))
    }

    /// The places of the descriptors in the same group as this one, itself included.
    pub fn beside(&self, place: usize) -> &[usize] {
        self.0.iter().find(|group| group.contains(&place)).map_or(&[], |group| group)
    }
}
