//! Reads descriptors as an xDS server sends them.

use super::{
    DescriptorDomain, FixedWindow,
    build::{DescriptorSpec, LimitSpec, ROOT},
};
use crate::{compat::proto::RateLimitDescriptor, policy::Mistake};

/// Adds the descriptors to the domain, and stops at the first mistake.
pub fn read(list: &[RateLimitDescriptor], domain: &mut DescriptorDomain) -> Result<(), Mistake> {
    read_under(ROOT, list, domain)
}

/// Calls itself for each level. The decoder has bounded the depth.
fn read_under(
    parent: usize,
    list: &[RateLimitDescriptor],
    domain: &mut DescriptorDomain,
) -> Result<(), Mistake> {
    for descriptor in list {
        let limit = descriptor.rate_limit.as_ref().map(|limit| LimitSpec {
            window: FixedWindow {
                count: limit.requests_per_unit,
                unit: limit.unit.try_into().unwrap_or_default(),
                multiplier: None,
            },
            unlimited: limit.unlimited,
            name: &limit.name,
            replaces: limit.replaces.iter().map(|replaced| &*replaced.name).collect(),
        });
        let spec = DescriptorSpec {
            key: &descriptor.key,
            value: &descriptor.value,
            limit,
            shadow_mode: descriptor.shadow_mode,
            quota_mode: descriptor.quota_mode,
            detailed_metric: descriptor.detailed_metric,
            metadata: descriptor.metadata.clone(),
            ..DescriptorSpec::default()
        };
        let node = domain.add(parent, spec).map_err(|Mistake { cause, suggestion }| {
            Mistake::new(format!("at key `{}`, {cause}", descriptor.key), suggestion)
        })?;
        read_under(node, &descriptor.descriptors, domain)?;
    }
    Ok(())
}
