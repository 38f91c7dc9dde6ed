//! Runs cases through the service's own limiter.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Context;
use foldhash::HashSet;
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{CallStep, CaseStep, PolicyCase, read::timestamp, request::numbered};
use crate::{
    activity::Verdict,
    api::rls,
    compat::{ActivePolicy, AnyDomain, DESCRIPTORS, Decider, Statistics},
    counters::{Backend, Embedded},
    decision::{DecisionSummary, Explanation, LimitUsage, Limiter},
    directory::TenantIndexes,
    policy::lowercase,
    proto::envoy::RateLimitRequest,
    storage::Clock,
    telemetry::CallMetrics,
};

/// What came of all cases, as `--json` prints it.
#[derive(Serialize)]
pub struct TestResults {
    pub passed: usize,
    pub failures: Vec<CaseFailure>,
    pub untested: Vec<UntestedLimit>,
}

/// The first call of a case that did not go as expected.
#[derive(Serialize)]
pub struct CaseFailure {
    pub case: String,
    pub file: PathBuf,
    pub case_line: u64,
    /// The line of the step.
    pub line: u64,
    /// The time of the call, on the case's clock.
    pub at: Timestamp,
    pub cause: String,
    pub limits: Vec<LimitUsage>,
    /// These say who the client was, and whatever else decided the call.
    pub notes: Vec<String>,
}

/// A limit that no call of any case has met.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct UntestedLimit {
    pub domain: Arc<str>,
    /// Where the policy has it.
    pub from: String,
    pub limit: String,
}

/// Runs each case up to its first failure. The cases were read against this policy.
pub async fn run(cases: &[PolicyCase<'_>], active: &ActivePolicy) -> anyhow::Result<TestResults> {
    let metrics = Arc::new(CallMetrics::new(0));
    let statistics = Statistics::new(Arc::clone(&metrics), 0);
    let mut untested = active.policy.domains().iter().flat_map(limits_of).collect();
    let mut failures = Vec::new();
    for case in cases {
        let now = Arc::<AtomicU64>::default();
        let indexes = Arc::<TenantIndexes>::default();
        let backend = Backend::Embedded(Embedded::keeping_all_keys());
        let store = backend.open(Clock::manual(Arc::clone(&now)));
        let limiter =
            Limiter::new(Arc::clone(&indexes), store, Arc::clone(&metrics)).without_holding();
        let (statistics, untested) = (&statistics, &mut untested);
        let mut run = CaseRun { case, active, statistics, limiter, indexes, now, untested };
        for (index, (line, step)) in case.steps.iter().enumerate() {
            let place = || format!("{}:{line}", case.file.display());
            if let Some(failure) = run.take_step(index, *line, step).await.with_context(place)? {
                failures.push(failure);
                break;
            }
        }
    }
    let untested = untested.into_iter().sorted().collect();
    Ok(TestResults { passed: cases.len() - failures.len(), failures, untested })
}

/// Lists the domain's limits that are in force.
fn limits_of(domain: &AnyDomain) -> Vec<UntestedLimit> {
    let rules = match domain {
        AnyDomain::Native(domain) => {
            domain.rules().map(|(origin, rule)| (origin.to_string(), rule)).collect_vec()
        }
        AnyDomain::Descriptors(domain) => {
            domain.rules().map(|rule| (DESCRIPTORS.to_owned(), rule)).collect()
        }
    };
    let in_force = rules.into_iter().filter(|(_, rule)| !rule.is_off());
    let limits = in_force.map(|(from, rule)| UntestedLimit {
        domain: Arc::clone(domain.name()),
        from,
        limit: rule.name.to_string(),
    });
    limits.collect()
}

/// One case, with a store and a clock of its own.
struct CaseRun<'a> {
    case: &'a PolicyCase<'a>,
    active: &'a ActivePolicy,
    statistics: &'a Statistics,
    limiter: Limiter,
    indexes: Arc<TenantIndexes>,
    now: Arc<AtomicU64>,
    untested: &'a mut HashSet<UntestedLimit>,
}

impl CaseRun<'_> {
    /// Takes the step that has this index in the case.
    async fn take_step(
        &mut self,
        index: usize,
        line: u64,
        step: &CaseStep,
    ) -> anyhow::Result<Option<CaseFailure>> {
        match step {
            CaseStep::Calls(calls) => self.make_calls(line, calls).await,
            CaseStep::Credit { tenant, limit, amount } => {
                let domain = self.case.domain.as_native();
                let domain = domain.context("envoyproxy/ratelimit's format has no balances")?;
                let id = index.to_string();
                let tenants = self.indexes.of_or_new(&lowercase(&domain.name));
                tenants.edit_in_memory(domain, |draft| draft.credit(tenant, limit, amount, &id))?;
                Ok(None)
            }
        }
    }

    async fn make_calls(
        &mut self,
        line: u64,
        step: &CallStep,
    ) -> anyhow::Result<Option<CaseFailure>> {
        for number in 1..=step.times {
            let now = step.start + step.every * (number - 1);
            self.now.store(now, Relaxed);
            let request = numbered(&step.request, number);
            let mut decision = self.decide(&request).await?;
            if step.expectation.can_fail() {
                self.note_as_tested(&decision);
            }
            if let Some(report) =
                step.report.as_ref().filter(|_| decision.verdict != Verdict::Limited)
            {
                let later = self.decide(&numbered(report, number)).await?;
                update_usage(&mut decision.limits, later.limits);
            }
            if let Some(mismatch) = step.expectation.mismatch(&decision, number == step.times) {
                let call = match step.times {
                    1 => "The call".to_owned(),
                    times => format!("Call {number} of {times}"),
                };
                return Ok(Some(CaseFailure {
                    case: self.case.name.clone(),
                    file: self.case.file.clone(),
                    case_line: self.case.line,
                    line,
                    at: timestamp(now),
                    cause: format!("{call} {mismatch}."),
                    limits: decision.limits,
                    notes: self.notes(&request).unwrap_or_default(),
                }));
            }
        }
        Ok(None)
    }

    async fn decide(&self, request: &RateLimitRequest) -> anyhow::Result<DecisionSummary> {
        let (limiter, metrics) = (&self.limiter, self.active.metrics(self.case.domain.number()));
        match self.case.domain {
            AnyDomain::Native(domain) => {
                let call = rls::to_call(request).map_err(anyhow::Error::msg)?;
                Ok(limiter.decide(domain, metrics, &call).await?.summary())
            }
            AnyDomain::Descriptors(domain) => {
                let decider = Decider { limiter, statistics: self.statistics, domain, metrics };
                Ok(decider.decide_and_sum_up(request).await?)
            }
        }
    }

    fn note_as_tested(&mut self, decision: &DecisionSummary) {
        for LimitUsage { name, from, .. } in &decision.limits {
            let domain = Arc::clone(self.case.domain.name());
            self.untested.remove(&UntestedLimit {
                domain,
                from: from.clone(),
                limit: name.clone(),
            });
        }
    }

    /// Gives what `weir explain` would say of the call, apart from its limits.
    fn notes(&self, request: &RateLimitRequest) -> Option<Vec<String>> {
        let call = rls::to_call(request).ok()?;
        let now = self.now.load(Relaxed);
        let explanation = Explanation::new(self.case.domain.as_native()?, &call.attributes, now);
        Some([explanation.introduction(), explanation.notes].concat())
    }
}

/// Takes the usage that a report has left, for the limits that its call has met.
fn update_usage(limits: &mut [LimitUsage], later: Vec<LimitUsage>) {
    let mut later = later.into_iter().rev().into_group_map_by(|usage| usage.name.clone());
    for usage in limits {
        if let Some(later) = later.get_mut(&usage.name).and_then(Vec::pop) {
            *usage = later;
        }
    }
}
