//! Puts reloads of the policy into the audit log, once however many replicas make them.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    api::admin::domain_hash,
    compat::Policy,
    directory::{AuditEntry, Author, Directory, Facts},
    policy::{KeyHash, PolicyChange, Problem, Problems},
    telemetry::logs::Throttle,
};

/// This many entries wait while the store is away. Further ones are only in the replica's log.
const MAX_WAITING: usize = 10_000;
/// An entry names this many changes or problems, and counts the rest.
const MAX_FACTS: usize = 50;
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// The fact of this name is the same on all replicas that have made the same reload.
const VERSION: &str = "version";

/// An entry, and the domain in whose audit log it belongs.
type DomainEntry = (Arc<str>, AuditEntry);

/// Words reloads as entries of the audit log, and never waits for the store.
#[derive(Clone)]
pub struct ReloadAuditor(mpsc::Sender<DomainEntry>);

/// Writes those entries to the store.
pub struct ReloadWriter {
    entries: mpsc::Receiver<DomainEntry>,
    started: Timestamp,
}

impl ReloadAuditor {
    pub fn new() -> (Self, ReloadWriter) {
        let (sender, entries) = mpsc::channel(MAX_WAITING);
        (Self(sender), ReloadWriter { entries, started: Timestamp::now() })
    }

    /// Notes a reload in each domain that it has changed, or in all if it ends a failure.
    pub fn reloaded(&self, old: &Policy, new: &Policy, changes: &[PolicyChange], mends: bool) {
        let mut changes = changes.iter().into_group_map_by(|change| &*change.domain);
        let removed = old.domains().iter().filter(|domain| new.domain(domain.name()).is_none());
        let versions = new.domains().iter().map(|domain| (domain.name(), Some(domain)));
        for (name, domain) in versions.chain(removed.map(|domain| (domain.name(), None))) {
            let changes = changes.remove(&**name).unwrap_or_default();
            if mends || !changes.is_empty() {
                let facts = changes.iter().map(|it| (it.subject.clone(), it.what.clone()));
                self.send(name, "policy reload", facts.collect(), domain.map_or(0, domain_hash));
            }
        }
    }

    /// Notes in each domain that is in force why a new policy has not loaded.
    pub fn failed(&self, in_force: &Policy, problems: &Problems) {
        let fact = |Problem { file, line, cause, .. }: &Problem| {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            (format!("{}{line}", file.display()), cause.clone())
        };
        let facts = problems.0.iter().map(fact).collect_vec();
        // Replicas may have the same files in different folders.
        let causes = problems.0.iter().map(|it| format!("{:?} {}", it.line, it.cause)).join("\n");
        let version = KeyHash::of(causes.as_bytes()).start();
        for domain in in_force.domains() {
            self.send(domain.name(), "policy reload failed", facts.clone(), version);
        }
    }

    fn send(&self, domain: &Arc<str>, action: &str, facts: Vec<(String, String)>, version: u64) {
        let mut after = Facts::from([(VERSION.into(), format!("{:08x}", version >> 32))]);
        if facts.len() > MAX_FACTS {
            after.insert("not listed".into(), format!("{} more", facts.len() - MAX_FACTS));
        }
        for (name, fact) in facts.into_iter().take(MAX_FACTS) {
            after.entry(name).and_modify(|known| *known += &format!("; {fact}")).or_insert(fact);
        }
        let mut entry = AuditEntry::new(&Author { who: "weir", action, reason: "" }, "");
        entry.after = after;
        if self.0.try_send((Arc::clone(domain), entry)).is_err() {
            tracing::warn!(domain = &**domain, "the audit log will not show this reload");
        }
    }
}

impl ReloadWriter {
    /// Writes each entry, unless another replica has written the same since the last one that this
    /// replica knows of. So a policy that comes back after another gets an entry again.
    pub async fn run(mut self, directory: Arc<Directory>) {
        let (mut known_until, failure_log) = (HashMap::default(), Throttle::new());
        while let Some((domain, entry)) = self.entries.recv().await {
            let since = known_until.entry(Arc::clone(&domain)).or_insert(self.started);
            let time_if_same = |text: &str| {
                let other: Value = serde_json::from_str(text).ok()?;
                let at: Timestamp = other["at"].as_str()?.parse().ok()?;
                (at > *since && other["after"][VERSION] == *entry.after[VERSION]).then_some(at)
            };
            *since = loop {
                match directory.log_once(&domain, &entry, &time_if_same).await {
                    Ok(same) => break same.unwrap_or(entry.at),
                    Err(error) if failure_log.is_due() => {
                        tracing::warn!("a reload waits to be put into the audit log: {error}");
                    }
                    Err(_) => {}
                }
                tokio::time::sleep(RETRY_EVERY).await;
            };
        }
    }
}
