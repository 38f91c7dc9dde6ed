//! `weir doctor`: finds what keeps limits from holding, on all replicas.

mod directory;
mod redis;
mod replicas;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::{Extension, Json, extract::Query, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::{directory::DirectoryCheck, replicas::Report};
use super::{Admin, request::Error};
use crate::{
    compat::ActivePolicy,
    counters::Backend,
    policy::lowercase,
    storage::{Inspector, NodeFacts, StoreError},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A limit does not hold as written, or data is at risk.
    Fault,
    /// It has been a fault, may become one, or may be meant.
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    severity: Severity,
    /// Names the kind of finding, for programs.
    check: &'static str,
    pub domain: Option<String>,
    pub summary: String,
    /// What to do about it.
    remedy: String,
}

impl Finding {
    fn new(
        severity: Severity,
        check: &'static str,
        summary: String,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity, check, domain: None, summary, remedy: remedy.into() }
    }

    fn in_domain(self, domain: &str) -> Self {
        Self { domain: Some(domain.into()), ..self }
    }
}

pub struct Doctor {
    admin: Arc<Admin>,
    /// Tells this replica's report from the others'.
    id: String,
    /// None for the embedded store.
    inspector: Option<Mutex<Inspector>>,
    /// That of the policy that was last in force.
    fingerprint: Mutex<(Weak<ActivePolicy>, String)>,
    directory: Mutex<DirectoryCheck>,
    /// When a call that was not one of `weir check` was last noticed.
    last_call: Mutex<Option<Instant>>,
}

fn inspector(backend: &Backend) -> Option<Inspector> {
    let Backend::Redis(counters) = backend else { return None };
    Some(Inspector::new(counters.redis()))
}

impl Doctor {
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
        // It has a connection of its own, so that a slow examination does not hold up the report.
        if let Some(inspector) = inspector(&doctor.admin.backend) {
            tokio::spawn(Arc::clone(&doctor).keep_reporting(inspector));
        }
        doctor
    }

    /// Checking logs what is new, and keeps the metric up to date.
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

    /// What the directory says to no effect.
    pub async fn directory_findings(&self) -> Vec<Finding> {
        self.directory.lock().await.findings(&self.admin).await
    }

    /// It must be called every second, since calls only set a flag.
    async fn since_last_call(&self) -> Option<Duration> {
        let mut last_call = self.last_call.lock().await;
        if self.admin.limiter.metrics.has_traffic.swap(false, Relaxed) {
            *last_call = Some(Instant::now());
        }
        last_call.map(|at| at.elapsed())
    }

    /// How many replicas there are, by their heartbeats.
    fn counted_replicas(&self) -> usize {
        let Backend::Redis(counters) = &self.admin.backend else { return 1 };
        counters.replicas() as usize
    }

    async fn own_report(&self) -> Report {
        let (active, mut known) = (self.admin.active.load_full(), self.fingerprint.lock().await);
        if !known.0.ptr_eq(&Arc::downgrade(&active)) {
            let policy = Arc::clone(&active);
            let new = tokio::task::spawn_blocking(move || replicas::fingerprint(&policy.policy));
            *known = (Arc::downgrade(&active), new.await.unwrap_or_default());
        }
        let since_call = self.since_last_call().await;
        Report::new(&self.id, &known.1, &active, &self.admin.limiter.metrics, since_call)
    }

    /// The reports of the other replicas of this service, and the facts of each primary.
    async fn ask_redis(&self, own: &Report) -> Result<(Vec<Report>, Vec<NodeFacts>), StoreError> {
        let Some(inspector) = &self.inspector else { return Ok(Default::default()) };
        self.admin.check_store()?;
        let mut inspector = inspector.lock().await;
        let reports = inspector.reports().await?;
        let reports = reports.iter().filter_map(|text| serde_json::from_str(text).ok());
        Ok((reports.filter(|other| own.is_peer(other)).collect(), inspector.primaries().await?))
    }
}

#[derive(Deserialize)]
pub struct Parameters {
    domain: Option<String>,
}

/// It needs no policy, since the lack of one is among its findings.
pub async fn examine(
    Extension(doctor): Extension<Arc<Doctor>>,
    Query(Parameters { domain }): Query<Parameters>,
) -> Result<Json<Value>, Error> {
    let active = doctor.admin.active.load_full();
    if domain.is_some() && active.is_loaded {
        let chosen = active.policy.choose_domain(domain.as_deref());
        chosen.map_err(|mistake| Error::new(StatusCode::NOT_FOUND, mistake))?;
    }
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
    }
    reports.sort_by(|one, other| one.name.cmp(&other.name));
    findings.extend(replicas::findings(&reports));
    findings.extend(doctor.directory_findings().await);
    findings.retain(|finding| match (&domain, &finding.domain) {
        (Some(asked), Some(own)) => lowercase(asked) == lowercase(own),
        _ => true,
    });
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
    })))
}
