//! Finds what keeps limits from holding, on all replicas, for `weir doctor` and the console.
//!
//! Each replica publishes a report on its policy and its calls in Redis. Those reports, the
//! directory and what Redis says of itself come in. Findings go out, each with what to do.

mod directory;
mod finding;
mod fingerprint;
mod history;
mod redis;
mod regions;
mod replicas;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::{Extension, Json, extract::Query};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub use self::fingerprint::domain_hash;
use self::{
    directory::DirectoryCheck,
    finding::{Finding, Severity},
    fingerprint::fingerprint,
    replicas::ReplicaReport,
};
use super::{Admin, request::ApiError, tokens::AdminUser};
use crate::{
    compat::ActivePolicy,
    counters::Backend,
    policy::lowercase,
    storage::{Inspector, NodeFacts, Redis, StoreError},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Publishes this replica's report, and examines the whole service on request.
pub struct Doctor {
    admin: Arc<Admin>,
    /// This tells this replica's report from the others'.
    id: String,
    /// This is None for the embedded store.
    inspector: Option<Mutex<Inspector>>,
    /// This holds the policy that was last in force, and its fingerprint.
    fingerprint: Mutex<(Weak<ActivePolicy>, String)>,
    directory: Mutex<DirectoryCheck>,
    /// This is when a call that was not one of `weir check` was last noticed.
    last_call: Mutex<Option<Instant>>,
}

fn inspector(backend: &Backend) -> Option<Inspector> {
    backend.redis().map(Inspector::new)
}

impl Doctor {
    /// Starts the tasks that watch the directory and publish the reports.
    pub fn start(admin: Arc<Admin>) -> Arc<Self> {
        let doctor = Arc::new(Self {
            id: crate::id::random_id(),
            inspector: inspector(&admin.backend).map(Mutex::new),
            fingerprint: Mutex::default(),
            directory: Mutex::default(),
            last_call: Mutex::default(),
            admin,
        });
        tokio::spawn(Arc::clone(&doctor).watch_directory());
        // Reports have a connection of their own, so that a slow examination cannot hold them up.
        if let Some(inspector) = inspector(&doctor.admin.backend) {
            tokio::spawn(Arc::clone(&doctor).keep_reporting(inspector));
        }
        doctor
    }

    /// Checks the directory every second, which logs what is new and keeps the metric up to date.
    async fn watch_directory(self: Arc<Self>) {
        loop {
            self.directory_findings().await;
            self.since_last_call().await;
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }

    async fn keep_reporting(self: Arc<Self>, mut inspector: Inspector) {
        loop {
            if self.admin.backend.is_reachable() {
                let report = json!(self.own_report().await).to_string();
                // A Redis that takes no writes is logged by those who need it more.
                let _ = inspector.publish(&report).await;
            }
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }

    /// Finds the tiers, overrides and blocks that have no effect.
    pub async fn directory_findings(&self) -> Vec<Finding> {
        self.directory.lock().await.findings(&self.admin).await
    }

    /// Says how long ago the last call came. It must run every second, since calls only set a flag.
    async fn since_last_call(&self) -> Option<Duration> {
        let mut last_call = self.last_call.lock().await;
        if self.admin.limiter.metrics.has_traffic.swap(false, Relaxed) {
            *last_call = Some(Instant::now());
        }
        last_call.map(|at| at.elapsed())
    }

    /// Says how many replicas there are, by their heartbeats.
    fn counted_replicas(&self) -> usize {
        let Backend::Redis(counters) = &self.admin.backend else { return 1 };
        counters.replicas() as usize
    }

    async fn own_report(&self) -> ReplicaReport {
        let active = self.admin.active.load_full();
        let (known_policy, known) = &mut *self.fingerprint.lock().await;
        if !known_policy.ptr_eq(&Arc::downgrade(&active)) {
            let policy = Arc::clone(&active);
            let new = tokio::task::spawn_blocking(move || fingerprint(&policy.policy));
            *known = new.await.unwrap_or_default();
            *known_policy = Arc::downgrade(&active);
        }
        let since_call = self.since_last_call().await;
        let Admin { limiter, usage, tokens, .. } = &*self.admin;
        let metrics = &limiter.metrics;
        let mut report =
            ReplicaReport::new(&self.id, known, &active, metrics, since_call, usage.faults());
        report.tokens_problem = tokens.problem();
        report
    }

    /// Reads the reports of the other replicas of this service, and the facts of each primary.
    async fn ask_redis(
        &self,
        own: &ReplicaReport,
    ) -> Result<(Vec<ReplicaReport>, Vec<NodeFacts>), StoreError> {
        let Some(inspector) = &self.inspector else { return Ok(Default::default()) };
        self.admin.check_store()?;
        let mut inspector = inspector.lock().await;
        let reports = inspector.reports().await?;
        let reports = reports.iter().filter_map(|text| serde_json::from_str(text).ok());
        Ok((reports.filter(|other| own.is_peer(other)).collect(), inspector.primaries().await?))
    }
}

/// The query of `/api/doctor`, whose `domain` leaves out the findings of other domains.
#[derive(Deserialize)]
pub struct DoctorQuery {
    domain: Option<String>,
}

/// Gathers all findings, the faults first. It needs no policy, since the lack of one is among them.
pub async fn examine(
    Extension(doctor): Extension<Arc<Doctor>>,
    Extension(user): Extension<AdminUser>,
    Query(DoctorQuery { domain }): Query<DoctorQuery>,
) -> Result<Json<Value>, ApiError> {
    let active = doctor.admin.active.load_full();
    if domain.is_some() && active.is_loaded {
        user.choose_domain(&active.policy, domain.as_deref())?;
    }
    let counters = if let Backend::Redis(it) = &doctor.admin.backend { Some(it) } else { None };
    let own = doctor.own_report().await;
    let (mut reports, mut findings): (_, Vec<Finding>) = match doctor.ask_redis(&own).await {
        Ok((others, nodes)) => (others, nodes.iter().flat_map(redis::findings).collect()),
        Err(error) => (Vec::new(), vec![redis::unreachable(&error)]),
    };
    reports.push(own);
    let unchecked = doctor.counted_replicas().saturating_sub(reports.len());
    // Where Redis does not answer, that finding says so already.
    if findings.iter().all(|it| it.check != "redis-down") {
        findings.extend(replicas::unchecked(unchecked));
        findings.extend(history::findings(&reports));
        findings.extend(counters.into_iter().flat_map(regions::findings));
    }
    reports.sort_by(|one, other| one.name.cmp(&other.name));
    findings.extend(replicas::findings(&reports));
    findings.extend(doctor.directory_findings().await);
    findings.retain(|finding| match (&domain, &finding.domain) {
        (Some(asked), Some(own)) => lowercase(asked) == lowercase(own),
        _ => true,
    });
    if user.domain.is_some() {
        let of_user = findings.into_iter().filter_map(|finding| finding.for_narrowed(&user));
        findings = of_user.unique_by(|it| (it.check, it.summary.clone())).collect();
    }
    findings.sort_by_key(|finding| finding.severity);

    let replicas = reports
        .iter()
        .map(|it| json!({ "name": it.name, "version": it.version, "policy": it.policy }));
    Ok(Json(json!({
        "has_fault": findings.iter().any(|finding| finding.severity == Severity::Fault),
        "findings": findings,
        "store": doctor.admin.backend.name(),
        "replicas": replicas.collect::<Vec<_>>(),
        "unchecked_replicas": unchecked,
        "region": doctor.admin.backend.redis().and_then(Redis::region),
        "peers": counters.map(regions::describe).unwrap_or_default(),
    })))
}
