//! Brings a new policy into force.
//!
//! A policy comes in from its files or by xDS, or else the problems that kept it from loading. It
//! goes out to all workers at once, and what has changed goes to the log.

pub mod files;

use std::{sync::Arc, time::SystemTime};

use arc_swap::ArcSwap;
use metrics::{counter, gauge};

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
}

impl PolicyHolder {
    pub fn new(
        format: FormatSettings,
        metrics: Arc<CallMetrics>,
        statistics: Arc<Statistics>,
    ) -> Self {
        gauge!("weir_policy_load_ok").set(0);
        for result in ["ok", "failed"] {
            counter!("weir_policy_reloads_total", "result" => result).increment(0);
        }
        Self { active: Arc::default(), format, metrics, statistics }
    }

    /// Puts a policy in force. One that did not load leaves the old one in force.
    pub fn offer(&self, loaded: Result<Policy, Problems>) {
        let (result, event) = match loaded {
            Ok(_) => ("ok", Event::ConfigLoaded),
            Err(_) => ("failed", Event::ConfigFailed),
        };
        let is_reload = self.active.load().is_loaded;
        gauge!("weir_policy_load_ok").set(u8::from(loaded.is_ok()));
        self.metrics.policy_tried(loaded.as_ref().err());
        match loaded {
            Ok(policy) => self.put_in_force(policy),
            Err(problems) => {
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

    fn put_in_force(&self, policy: Policy) {
        for Problem { file, line, cause, suggestion } in &policy.warnings {
            tracing::warn!(file = %file.display(), line, suggestion, "{cause}");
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
            let sentence = change.sentence.replace(char::is_control, " ");
            if change.loses_usage {
                tracing::warn!("{sentence}");
            } else {
                tracing::info!("{sentence}");
            }
        }
        tracing::info!(limits_changed = changes.len(), "policy reloaded");
    }
}
