//! Defines what the doctor reports.

use serde::Serialize;

use crate::api::admin::tokens::AdminUser;

/// How bad a finding is. Only a fault makes `weir doctor` exit with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A limit does not hold as written, or data is at risk.
    Fault,
    /// It has been a fault, may become one, or may be meant.
    Warning,
}

/// One thing that is amiss, and what to do about it.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// This names the kind of finding, for programs.
    pub check: &'static str,
    pub domain: Option<String>,
    pub summary: String,
    pub remedy: String,
}

impl Finding {
    pub fn new(
        severity: Severity,
        check: &'static str,
        summary: String,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity, check, domain: None, summary, remedy: remedy.into() }
    }

    pub fn in_domain(self, domain: &str) -> Self {
        Self { domain: Some(domain.into()), ..self }
    }

    /// Gives what a token that is narrowed to one domain may see of it. A finding of no domain may
    /// tell of any, so only those that are listed here are kept.
    pub fn for_narrowed(self, user: &AdminUser) -> Option<Self> {
        match (&self.domain, self.check) {
            (Some(domain), _) => user.sees(domain).then_some(self),
            (None, "redis-down" | "redis-evicts" | "redis-persistence" | "replicas-unchecked") => {
                Some(self)
            }
            (None, check) if check.starts_with("region-") => Some(self),
            (None, "policy-not-loaded") => {
                let remedy = "A token for all domains shows the cause.";
                Some(Self::new(
                    self.severity,
                    self.check,
                    "The latest policy did not load.".into(),
                    remedy,
                ))
            }
            (None, _) => None,
        }
    }
}
