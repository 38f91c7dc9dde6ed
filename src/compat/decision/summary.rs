//! Sums up what became of a call with descriptors, for `weir test`.

use super::{Decider, DescriptorError, Statuses, status::Counted};
use crate::{
    compat::DESCRIPTORS,
    decision::{DecisionSummary, LimitUsage},
    limit::Notation,
    proto::envoy::RateLimitRequest,
};

impl Decider<'_> {
    /// Decides a call as `decide` does, and gives a summary in place of the response.
    pub async fn decide_and_sum_up(
        &self,
        request: &RateLimitRequest,
    ) -> Result<DecisionSummary, DescriptorError> {
        self.decide_and_word(request, None, |_, statuses| summary(statuses)).await
    }
}

fn summary(statuses: &Statuses<'_>) -> DecisionSummary {
    let (verdict, refusing) = statuses.verdict();
    DecisionSummary {
        verdict,
        by: refusing.map(|(_, counted)| counted.limit_name().into()),
        binding: statuses.tightest().map(|counted| counted.limit_name().into()),
        wait: refusing.map(|(_, counted)| counted.resets_in),
        delay: 0,
        limits: statuses.counted().map(usage).collect(),
    }
}

fn usage(counted: &Counted<'_>) -> LimitUsage {
    let rule = counted.found.as_ref().map(|found| found.rule.rule.to_string());
    LimitUsage {
        name: counted.limit_name().into(),
        from: DESCRIPTORS.into(),
        sentence: rule.unwrap_or_else(|| "the descriptor's own limit".into()),
        size: counted.window.count.into(),
        used: counted.used,
        remaining: counted.remaining().into(),
        cause: None,
        meter: None,
        notation: Notation::default(),
    }
}
