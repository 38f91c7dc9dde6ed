//! Finds the tiers, overrides and blocks of the directory that the policy has left with no effect.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{Finding, Severity};
use crate::{
    api::admin::Admin,
    compat::ActivePolicy,
    directory::{AffectedSubjects, IdleException, NoEffect, OverrideTarget, POOLS, TenantIndexes},
    replay::words::counted,
    telemetry::label,
};

/// An exception that has no effect may end by itself, so a scan that found one is repeated.
const RESCAN_EVERY: Duration = Duration::from_secs(10);
/// A scan that takes longer than this is given at most a twentieth of a core.
const QUICK: Duration = Duration::from_millis(100);

/// The exceptions that have no effect, by domain and cause.
type IdleByDomain = BTreeMap<(Arc<str>, IdleException), AffectedSubjects>;

/// The last scan, which serves until the policy or the directory changes.
#[derive(Default)]
pub struct DirectoryCheck {
    policy: Weak<ActivePolicy>,
    writes: usize,
    /// This is when the scan ended, and how long it took.
    scanned: Option<(Instant, Duration)>,
    found: IdleByDomain,
}

impl DirectoryCheck {
    pub async fn findings(&mut self, admin: &Admin) -> Vec<Finding> {
        let active = admin.active.load_full();
        self.scan_if_due(&active, &admin.directory.indexes).await;
        let lost_tiers = active.policy.native_domains().flat_map(|domain| {
            let lost = admin.directory.lost_tiers(domain).into_iter();
            lost.map(|(tier, count)| of_lost_tier(&tier, count).in_domain(&domain.name))
        });
        let idle = self
            .found
            .iter()
            .map(|((domain, idle), affected)| of_idle(idle, affected).in_domain(domain));
        lost_tiers.chain(idle).collect()
    }

    async fn scan_if_due(&mut self, active: &Arc<ActivePolicy>, indexes: &Arc<TenantIndexes>) {
        let writes = indexes.writes();
        let has_changed = writes != self.writes || !self.policy.ptr_eq(&Arc::downgrade(active));
        let is_due = self.scanned.is_none_or(|(ended, took)| {
            let is_stale = has_changed || !self.found.is_empty() && ended.elapsed() > RESCAN_EVERY;
            is_stale && (took < QUICK || ended.elapsed() > 20 * took)
        });
        if !is_due {
            return;
        }
        let started = Instant::now();
        let (policy, indexes) = (Arc::clone(active), Arc::clone(indexes));
        let found = tokio::task::spawn_blocking(move || scan(&policy, &indexes));
        let found = found.await.unwrap_or_default();
        for ((domain, idle), affected) in
            found.iter().filter(|(it, _)| !self.found.contains_key(it))
        {
            let Finding { summary, remedy, .. } = of_idle(idle, affected);
            tracing::warn!(domain = &**domain, suggestion = remedy, "{summary}");
        }
        let scanned = Some((Instant::now(), started.elapsed()));
        *self = Self { policy: Arc::downgrade(active), writes, scanned, found };
    }
}

/// Finds the exceptions that have no effect, and sets the metric that counts some of them.
fn scan(active: &ActivePolicy, indexes: &TenantIndexes) -> IdleByDomain {
    let mut found = IdleByDomain::new();
    for domain in active.policy.native_domains() {
        let idle =
            indexes.of(&domain.name).map(|it| it.idle_exceptions(domain)).unwrap_or_default();
        let without_limit = idle.iter().filter_map(|(idle, affected)| {
            matches!(idle, IdleException::Override { why: NoEffect::LimitGone, .. })
                .then_some(affected.count)
        });
        metrics::gauge!("weir_overrides_without_limit", "domain" => label(&domain.name))
            .set(without_limit.sum::<usize>() as f64);
        found.extend(idle.into_iter().map(|(idle, it)| ((Arc::clone(&domain.name), idle), it)));
    }
    found
}

fn has(count: usize) -> &'static str {
    if count == 1 { "has" } else { "have" }
}

fn of_lost_tier(tier: &str, count: usize) -> Finding {
    let summary = format!(
        "{} {} tier `{tier}`, which the policy no longer has. The policy's tier for them applies.",
        counted(count as u64, "tenant"),
        has(count),
    );
    let remedy = "Put the tier back in the policy, or give them another with `weir tenant set`. \
                  `weir tenant export` shows who they are.";
    Finding::new(Severity::Fault, "lost-tier", summary, remedy)
}

fn of_idle(
    idle: &IdleException,
    &AffectedSubjects { count, ref first, ref target }: &AffectedSubjects,
) -> Finding {
    let (first, owner) = match first == POOLS {
        true => ("--shared", "a pool".to_owned()),
        false => (first.as_str(), format!("`{first}`")),
    };
    let (check, what, remedy, severity) = match idle {
        IdleException::Override { limit, why } => {
            let target = target.as_ref().map_or(limit.clone(), OverrideTarget::to_arguments);
            let end = format!("`weir override {first} {target} --end`");
            let (severity, remedy) = match why {
                NoEffect::LimitGone => (
                    Severity::Fault,
                    format!(
                        "Put the limit back in the policy. Or override the limit that took its \
                         place, and end the old override, as with {end}."
                    ),
                ),
                NoEffect::Unsuited | NoEffect::NoSuchValues | NoEffect::OtherPeriod => {
                    (Severity::Fault, format!("Give it a new value, or end it, as with {end}."))
                }
                NoEffect::NotInTier
                | NoEffect::Outgrown
                | NoEffect::Undercut
                | NoEffect::AbovePlan => (
                    Severity::Warning,
                    format!("Unless it is needed again, end it, as with {end}."),
                ),
            };
            let what = format!("{} of `{limit}`", counted(count as u64, "override"));
            ("idle-override", what, remedy, severity)
        }
        IdleException::Block { what, .. } => {
            let remedy = format!(
                "Block the {what} that took its place, and end the old block with `weir unblock`. \
                 `weir exceptions` lists them."
            );
            ("idle-block", counted(count as u64, "block"), remedy, Severity::Fault)
        }
    };
    let whose = if count == 1 { "that of" } else { "such as that of" };
    let summary =
        format!("{what}, {whose} {owner}, {} no effect, since {}.", has(count), idle.cause());
    Finding::new(severity, check, summary, remedy)
}
