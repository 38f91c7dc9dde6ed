//! Shows the shared limits with their present sizes, in the admin API and in the metrics.

use std::{sync::Arc, time::Duration};

use axum::Json;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::{
    Admin,
    request::{AdminRequest, ApiError},
};
use crate::{
    decision::{Attributes, PoolState},
    directory::PinnedTenant,
    policy::{Domain, Rule, SizeSource},
    storage::StoreError,
    telemetry::label,
};

const MEASURE_EVERY: Duration = Duration::from_secs(1);

pub async fn list(request: AdminRequest) -> Result<Json<Vec<Value>>, ApiError> {
    request.admin.check_store()?;
    let Some(domain) = request.domain().as_native() else { return Ok(Json(Vec::new())) };
    let (attributes, pinned) = (Attributes::default(), PinnedTenant::default());
    let pools = request.admin.limiter.pools(domain, (&attributes, &pinned), |_| true).await?;
    let describe = |PoolState { rule, state }: &PoolState<'_>| {
        let size = state.map_or(rule.limit.rate.count, |state| state.present_count());
        let in_policy = domain.shared.get(rule.number).unwrap_or(rule);
        json!({
            "name": &*rule.name,
            "sentence": rule.to_string(),
            "per": &*rule.options.per,
            "adapts": rule.options.adapt.is_some(),
            "is_overridden": rule.source != SizeSource::Policy,
            "size": (!rule.unlimited).then_some(size),
            "full_size": (!rule.unlimited).then_some(rule.limit.rate.count),
            "used": state.map(|state| state.reading.used),
            "written": {
                "size": if rule.unlimited { rule.short_form() } else { rule.short_form_of(size) },
                "full_size": rule.short_form(),
                "in_policy": in_policy.short_form(),
                "used": state.map(|state| rule.show(state.reading.used)),
            },
        })
    };
    Ok(Json(pools.iter().map(describe).collect()))
}

/// The names of a pool's domain and limit.
type PoolName = (Arc<str>, Arc<str>);

/// Keeps the gauges of the pools that adapt up to date, whether or not calls come. While the store
/// is away, they keep their last values.
pub async fn keep_measuring(admin: Arc<Admin>) {
    let mut shown = HashMap::<PoolName, [u64; 2]>::default();
    loop {
        if admin.backend.is_reachable()
            && let Ok(sizes) = measure(&admin).await
        {
            // A gauge cannot be removed, so those of a pool that has gone are set to 0.
            shown.values_mut().for_each(|sizes| *sizes = [0, 0]);
            shown.extend(sizes);
            for ((domain, limit), [size, full_size]) in &shown {
                let labels = [("domain", label(domain)), ("limit", label(limit))];
                metrics::gauge!("weir_pool_size", &labels).set(*size as f64);
                metrics::gauge!("weir_pool_full_size", &labels).set(*full_size as f64);
            }
        }
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}

/// Reads the present size and the full size of each pool that adapts.
async fn measure(admin: &Admin) -> Result<Vec<(PoolName, [u64; 2])>, StoreError> {
    let adapts = |rule: &Rule| rule.options.adapt.is_some();
    let (attributes, pinned) = (Attributes::default(), PinnedTenant::default());
    let (active, mut sizes) = (admin.active.load_full(), Vec::new());
    let domains: Vec<&Domain> = active.policy.native_domains().collect();
    for domain in domains {
        if !domain.shared.rules().iter().any(adapts) {
            continue;
        }
        let pools = admin.limiter.pools(domain, (&attributes, &pinned), adapts).await?;
        sizes.extend(pools.into_iter().filter_map(|pool| pool.state).map(|state| {
            let name = (Arc::clone(&domain.name), Arc::clone(&state.rule.name));
            (name, [state.present_count(), state.rule.limit.rate.count])
        }));
    }
    Ok(sizes)
}
