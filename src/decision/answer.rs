//! A decision, and the headers and body that tell the end client of it.

use std::cmp::Reverse;

use arrayvec::ArrayVec;
use serde::Serialize;

use super::planner::Target;
use crate::{
    limit::Millis,
    policy::{CONFLICTING_IDENTITY, DENIED, Domain, Rule},
    store::{Fit, Outcome, Reading},
};

pub mod header {
    pub const LIMIT: &str = "X-RateLimit-Limit";
    pub const REMAINING: &str = "X-RateLimit-Remaining";
    pub const RESET: &str = "X-RateLimit-Reset";
    pub const RETRY_AFTER: &str = "Retry-After";
}

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    UnknownDomain,
    /// No limit applies.
    Unlimited,
    Denied(&'a Domain),
    Conflicting(&'a Domain),
    Counted(&'a Domain, Binding<'a>),
}

/// The limit that speaks for a call: the refusing one with the longest wait, else the one with
/// least left.
#[derive(Clone, Copy, Debug)]
pub struct Binding<'a> {
    pub rule: &'a Rule,
    pub reading: Reading,
    now: Millis,
}

impl<'a> Binding<'a> {
    pub(super) fn choose(targets: &[Target<'a>], outcome: &Outcome) -> Option<Self> {
        let readings = targets.iter().zip(&outcome.readings);
        let all = readings.map(|(target, &reading)| Self {
            rule: target.rule,
            reading,
            now: outcome.now,
        });
        all.min_by_key(|binding| (Reverse(binding.reading.fit), binding.remaining()))
    }

    pub fn remaining(&self) -> u64 {
        self.rule.limit.size().saturating_sub(self.reading.used)
    }

    /// Whole seconds, rounded up.
    pub fn retry_after(&self) -> Option<u64> {
        match self.reading.fit {
            Fit::After(wait) => Some(wait.div_ceil(1000)),
            Fit::Now | Fit::Never => None,
        }
    }

    fn detail(&self) -> String {
        let Rule { name, limit, options, .. } = self.rule;
        let advice = match self.retry_after() {
            Some(1) => "is used up. Try again in 1 second.".to_owned(),
            Some(seconds) => format!("is used up. Try again in {seconds} seconds."),
            None => {
                "is too small for this call, which can never fit. Waiting will not help.".to_owned()
            }
        };
        let message =
            options.message.as_ref().map(|message| format!(" {message}")).unwrap_or_default();
        format!("The limit '{name}' ({limit}) {advice}{message}")
    }
}

/// RFC 9457.
#[derive(Serialize)]
struct Problem<'a> {
    title: &'static str,
    status: u16,
    detail: String,
    limit: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<&'a str>,
}

impl<'a> Decision<'a> {
    pub fn binding(&self) -> Option<&Binding<'a>> {
        match self {
            Self::Counted(_, binding) => Some(binding),
            _ => None,
        }
    }

    /// The name of what refused the call. None if it may pass.
    pub fn refused_by(&self) -> Option<&'a str> {
        match self {
            Self::Denied(_) => Some(DENIED),
            Self::Conflicting(_) => Some(CONFLICTING_IDENTITY),
            Self::Counted(_, binding) if binding.reading.fit != Fit::Now => {
                Some(&binding.rule.name)
            }
            _ => None,
        }
    }

    pub fn headers(&self) -> ArrayVec<(&'static str, u64), 4> {
        let mut headers = ArrayVec::new();
        let Self::Counted(domain, binding) = self else { return headers };
        if domain.x_ratelimit_headers {
            headers.extend([
                (header::LIMIT, binding.rule.limit.size()),
                (header::REMAINING, binding.remaining()),
                (header::RESET, (binding.now + binding.reading.full_in).div_ceil(1000)),
            ]);
        }
        headers.extend(binding.retry_after().map(|seconds| (header::RETRY_AFTER, seconds)));
        headers
    }

    /// In [`PROBLEM_JSON`]. Only a refusal has one.
    pub fn body(&self) -> Option<Vec<u8>> {
        let limit = self.refused_by()?;
        let (domain, detail) = match self {
            Self::Counted(domain, binding) => (domain, binding.detail()),
            Self::Denied(domain) => {
                (domain, "This call is blocked. Waiting will not help.".to_owned())
            }
            Self::Conflicting(domain) => (
                domain,
                "This call names two different tenants or API keys. Send only one.".to_owned(),
            ),
            Self::UnknownDomain | Self::Unlimited => return None,
        };
        let retry_after = self.binding().and_then(Binding::retry_after);
        let help = domain.help.as_deref();
        serde_json::to_vec(&Problem {
            title: "Too Many Requests",
            status: 429,
            detail,
            limit,
            retry_after,
            help,
        })
        .ok()
    }
}
