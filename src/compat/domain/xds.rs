//! Reads descriptors as an xDS server sends them.

use super::{
    DescriptorDomain, Window,
    build::{ROOT, Written, WrittenLimit},
};
use crate::{compat::proto::RateLimitDescriptor, policy::Mistake};

pub fn read(list: &[RateLimitDescriptor], tree: &mut DescriptorDomain) -> Result<(), Mistake> {
    read_under(ROOT, list, tree)
}

/// The decoder has bounded the depth.
fn read_under(
    parent: usize,
    list: &[RateLimitDescriptor],
    tree: &mut DescriptorDomain,
) -> Result<(), Mistake> {
    for descriptor in list {
        let limit = descriptor.rate_limit.as_ref().map(|limit| WrittenLimit {
            window: Window {
                count: limit.requests_per_unit,
                unit: limit.unit.try_into().unwrap_or_default(),
                multiplier: None,
            },
            unlimited: limit.unlimited,
            name: &limit.name,
            replaces: limit.replaces.iter().map(|replaced| &*replaced.name).collect(),
        });
        let written = Written {
            key: &descriptor.key,
            value: &descriptor.value,
            limit,
            shadow_mode: descriptor.shadow_mode,
            quota_mode: descriptor.quota_mode,
            detailed_metric: descriptor.detailed_metric,
            metadata: descriptor.metadata.clone(),
            ..Written::default()
        };
        let node = tree.add(parent, written).map_err(|Mistake { cause, suggestion }| {
            Mistake::new(format!("at key `{}`, {cause}", descriptor.key), suggestion)
        })?;
        read_under(node, &descriptor.descriptors, tree)?;
    }
    Ok(())
}
