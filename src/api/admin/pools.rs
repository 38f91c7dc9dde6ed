//! Shows the shared limits with their present sizes, in the admin API and in the metrics.

use std::{sync::Arc, time::Duration};

use axum::Json;
use serde_json::{Value, json};

use super::{
    Admin,
    request::{AdminRequest, ApiError},
};
use crate::{
    decision::{Attributes, PoolState},
    directory::PinnedTenant,
    policy::{Domain, Rule, SizeSource},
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

/// Keeps the gauges of the pools that adapt up to date, whether or not calls come.
pub async fn keep_measuring(admin: Arc<Admin>) {
    loop {
        let active = admin.active.load_full();
        let domains: Vec<&Domain> = active.policy.native_domains().collect();
        for domain in domains {
            if admin.backend.is_reachable() && domain.shared.rules().iter().any(adapts) {
                measure(&admin, domain).await;
            }
        }
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}

fn adapts(rule: &Rule) -> bool {
    rule.options.adapt.is_some()
}

async fn measure(admin: &Admin, domain: &Domain) {
    let (attributes, pinned) = (Attributes::default(), PinnedTenant::default());
    // While the store is away, the gauges keep their last values.
    let pools = admin.limiter.pools(domain, (&attributes, &pinned), adapts).await;
    for state in pools.into_iter().flatten().filter_map(|pool| pool.state) {
        let labels = [("domain", label(&domain.name)), ("limit", label(&state.rule.name))];
        metrics::gauge!("weir_pool_size", &labels).set(state.present_count() as f64);
        metrics::gauge!("weir_pool_full_size", &labels).set(state.rule.limit.rate.count as f64);
    }
}
