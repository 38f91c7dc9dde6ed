//! Descriptors in quota mode. Those that name the same backend and model are a group, which is
//! exhausted once any of them is over. A call is refused only if all of its groups are exhausted.

use super::Descriptor;

/// The groups of one call, each as the indexes of its descriptors.
pub struct QuotaGroups(Vec<Vec<usize>>);

impl QuotaGroups {
    /// Groups the descriptors whose indexes are in `quotas`.
    pub fn new(descriptors: &[Descriptor<'_>], quotas: impl Iterator<Item = usize>) -> Self {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for index in quotas {
            // One that names no backend is a group by itself.
            let backend = descriptors[index].backend();
            let has_the_same =
                |first: usize| backend.is_some() && descriptors[first].backend() == backend;
            match groups.iter_mut().find(|group| has_the_same(group[0])) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        Self(groups)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Says whether there are groups, and each has a descriptor whose index passes the test.
    pub fn each_has(&self, test: impl Fn(usize) -> bool) -> bool {
        !self.0.is_empty() && self.0.iter().all(|group| group.iter().any(|&index| test(index)))
    }

    /// Gives the indexes of the descriptors in the same group as this one, itself included.
    pub fn group_of(&self, index: usize) -> &[usize] {
        self.0.iter().find(|group| group.contains(&index)).map_or(&[], |group| group)
    }
}
