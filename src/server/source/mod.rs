//! Brings a new policy into force.
//!
//! A policy comes in from its files or by xDS, or else the problems that kept it from loading. It
//! goes out to all workers at once, and what has changed goes to the log and the audit log.

pub mod audit;
pub mod files;

use std::{sync::Arc, time::SystemTime};

use arc_swap::ArcSwap;
use metrics::{counter, gauge};

use self::audit::ReloadAuditor;
use super::Settings;
use crate::{
    compat::{ActivePolicy, Event, FormatSettings, Policy, Statistics, changes},
    policy::{Problem, Problems},
    telemetry::CallMetrics,
};

const MAX_LOGGED_CHANGES: usize = 100;

/// Holds the policy in force.
#[derive(Clone)]
pub struct PolicyHolder {
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub format: FormatSettings,
    metrics: Arc<CallMetrics>,
    statistics: Arc<Statistics>,
    auditor: ReloadAuditor,
    has_webhook: bool,
}

impl PolicyHolder {
    pub fn new(
        settings: &Settings,
        metrics: Arc<CallMetrics>,
        statistics: Arc<Statistics>,
        auditor: ReloadAuditor,
    ) -> Self {
        gauge!("weir_policy_load_ok").set(0);
        for result in ["ok", "failed"] {
            counter!("weir_policy_reloads_total", "result" => result).increment(0);
        }
        let (format, has_webhook) = (settings.format.clone(), settings.webhooks.webhook.is_some());
        Self { active: Arc::default(), format, metrics, statistics, auditor, has_webhook }
    }

    /// Puts a policy in force. One that did not load leaves the old one in force.
    pub fn offer(&self, loaded: Result<Policy, Problems>) {
        let (result, event) = match loaded {
            Ok(_) => ("ok", Event::ConfigLoaded),
            Err(_) => ("failed", Event::ConfigFailed),
        };
        let is_reload = self.active.load().is_loaded;
        gauge!("weir_policy_load_ok").set(u8::from(loaded.is_ok()));
        let earlier_problems = self.metrics.policy_problems.lock().clone();
        self.metrics.policy_tried(loaded.as_ref().err());
        match loaded {
            Ok(policy) => self.put_in_force(policy, !earlier_problems.is_empty()),
            Err(problems) => {
                if problems.0 != earlier_problems {
                    self.auditor.failed(&self.active.load().policy, &problems);
                }
                let left = if is_reload { "the old one stays in force" } else { "calls will fail" };
                for Problem { file, line, cause, suggestion } in problems.0 {
                    let file = file.display().to_string();
                    tracing::error!(
                        file,
                        line,
                        cause,
                        suggestion,
                        "the policy did not load; {left}"
                    );
                }
            }
        }
        self.statistics.count(event);
        counter!("weir_policy_reloads_total", "result" => result).increment(is_reload.into());
    }

    /// Swaps the policy in. It `mends` if the try before it has failed.
    fn put_in_force(&self, policy: Policy, mends: bool) {
        for Problem { file, line, cause, suggestion } in &policy.warnings {
            tracing::warn!(file = %file.display(), line, suggestion, "{cause}");
        }
        for domain in policy.native_domains().filter(|it| it.has_thresholds && !self.has_webhook) {
            tracing::warn!(
                domain = &*domain.name,
                "limits have `notify`, but no webhook will be sent; give `weir serve` --webhook and \
                 --webhook-secret-file"
            );
        }
        let new = Arc::new(ActivePolicy::new(policy));
        let old = self.active.swap(Arc::clone(&new));
        gauge!("weir_policy_loaded_timestamp_seconds")
            .set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        if !old.is_loaded {
            return;
        }
        let mut changes = changes(&old.policy, &new.policy);
        // Warnings come first, so that the bound on lines never hides one.
        changes.sort_by_key(|change| !change.loses_usage);
        for change in changes.iter().take(MAX_LOGGED_CHANGES) {
            let sentence = change.to_string().replace(char::is_control, " ");
            if change.loses_usage {
                tracing::warn!("{sentence}");
            } else {
                tracing::info!("{sentence}");
            }
        }
        self.auditor.reloaded(&old.policy, &new.policy, &changes, mends);
        tracing::info!(limits_changed = changes.len(), "policy reloaded");
    }
}
