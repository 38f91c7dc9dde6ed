//! Finds a call's domain, and words and counts its errors, in the same way for all protocols.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{CallError, USABLE_DEADLINE};
use crate::{
    compat::{ActivePolicy, AnyDomain, Event, Statistics},
    decision::{Call, DecideError, Decision, Limiter},
    policy::{Domain, parse_timeout},
};

const NEEDS_DESCRIPTORS: &str =
    "this domain is in envoyproxy/ratelimit's format, which only ShouldRateLimit can ask";

/// Answers the calls that reach one worker.
pub struct Frontend {
    pub limiter: Arc<Limiter>,
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub statistics: Arc<Statistics>,
    /// The handle on the policy that this worker's calls in flight share.
    policy_in_use: Mutex<Weak<Arc<ActivePolicy>>>,
}

impl Frontend {
    pub fn new(
        limiter: Arc<Limiter>,
        active: Arc<ArcSwap<ActivePolicy>>,
        statistics: Arc<Statistics>,
    ) -> Self {
        Self { limiter, active, statistics, policy_in_use: Mutex::default() }
    }

    /// Gives the policy in force, for a call to keep until it ends. The outer `Arc` is this
    /// worker's own, so that busy workers do not all write to one reference count.
    #[allow(clippy::redundant_allocation, reason = "the outer reference count is the point")]
    pub(super) fn policy(&self) -> Arc<Arc<ActivePolicy>> {
        let (current, mut in_use) = (self.active.load(), self.policy_in_use.lock());
        in_use.upgrade().filter(|policy| Arc::ptr_eq(&**policy, &*current)).unwrap_or_else(|| {
            let policy = Arc::new(Arc::clone(&current));
            *in_use = Arc::downgrade(&policy);
            policy
        })
    }

    /// Decides a call of a protocol that serves only domains in Weir's own format. The decision
    /// borrows from `active`, so that a reload cannot change it halfway.
    pub(super) async fn decide<'a>(
        &self,
        active: &'a ActivePolicy,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, CallError> {
        self.decide_in(active, self.native_domain(active, call.domain)?, call).await
    }

    /// Finds the domain for a call of such a protocol, and counts the call if there is none.
    pub(super) fn native_domain<'a>(
        &self,
        active: &'a ActivePolicy,
        name: &str,
    ) -> Result<&'a Domain, CallError> {
        match active.policy.domain(name) {
            Some(AnyDomain::Native(domain)) => Ok(domain),
            Some(AnyDomain::Descriptors(_)) => Err(self.invalid(NEEDS_DESCRIPTORS)),
            None => {
                self.count_unknown_domain(active, name)?;
                Err(CallError::NotFound("no policy has this domain".into()))
            }
        }
    }

    /// Decides a call whose domain has been looked up already.
    pub(super) async fn decide_in<'a>(
        &self,
        active: &ActivePolicy,
        domain: &'a Domain,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, CallError> {
        let decided = self.limiter.decide(domain, active.metrics(domain.number), call).await;
        decided.map_err(|error| match error {
            DecideError::Store(error) => CallError::Unavailable(error.to_string()),
            DecideError::NoDirectory => self.not_ready(error),
            DecideError::TooManyCounters | DecideError::TooLarge => self.invalid(error),
        })
    }

    /// Counts a call for a domain that the policy lacks. It fails if there is no policy yet.
    pub(super) fn count_unknown_domain(
        &self,
        active: &ActivePolicy,
        name: &str,
    ) -> Result<(), CallError> {
        if !active.is_loaded {
            return Err(self.not_ready("no rate limit configuration loaded"));
        }
        self.limiter.metrics.unknown_domain.count(name);
        Ok(())
    }

    /// Counts a call that is not valid, and gives its error.
    pub(super) fn invalid(&self, cause: impl ToString) -> CallError {
        self.limiter.metrics.invalid.count();
        self.statistics.count(Event::CallFailed);
        CallError::Invalid(cause.to_string())
    }

    /// Counts a call that has come before the policy or the directory, and gives its error.
    fn not_ready(&self, cause: impl ToString) -> CallError {
        self.statistics.count(Event::CallFailed);
        CallError::Unavailable(cause.to_string())
    }

    /// Reads a caller's timeout, written like `2s` or `500ms`, and gives the part that Weir may
    /// use.
    pub(super) fn usable_timeout(&self, timeout: &str) -> Result<Duration, CallError> {
        let timeout = parse_timeout(timeout)
            .map_err(|mistake| self.invalid(format_args!("the timeout: {mistake}")))?;
        Ok(timeout.mul_f64(USABLE_DEADLINE))
    }
}
