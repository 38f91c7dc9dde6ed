//! What a step expects of its calls, and how a decision falls short of that.

use std::ops::RangeInclusive;

use super::names;
use crate::{
    activity::Verdict,
    compat::AnyDomain,
    decision::{DecisionSummary, LimitUsage},
    limit::{Millis, Period},
    policy::{Mistake, parse_duration, parse_metered, yaml::Node},
};

/// `verdict` and `by` hold for each of a step's calls, and the rest for its last.
pub struct Expectation {
    verdict: Option<Verdict>,
    by: Option<String>,
    amounts: Vec<ExpectedAmount>,
    retry_after: Option<ExpectedTime>,
    delay: Option<ExpectedTime>,
}

/// What is left of a limit, or what is used of it.
struct ExpectedAmount {
    /// None stands for the binding limit.
    limit: Option<String>,
    is_used: bool,
    /// It is read once the call has met the limit, whose meter may differ between tiers.
    written: String,
}

/// A length of time, a range of them, or `never`.
struct ExpectedTime {
    written: String,
    range: Option<RangeInclusive<Millis>>,
}

impl Expectation {
    pub fn read(
        step: Node<'_>,
        fields: [Option<Node<'_>>; 6],
        is_report: bool,
        domain: &AnyDomain,
    ) -> Option<Self> {
        let [expect, by, remaining, used, retry_after, delay] = fields;
        let verdict = match (expect, is_report) {
            (Some(expect), false) => Some(expect.parse("expect: allowed", parse_verdict)?),
            (None, true) => None,
            (Some(expect), true) => {
                let cause = "a report is never refused, so `expect` cannot fail";
                return expect.reject(|| Mistake::new(cause, "remove it, or expect `remaining`"));
            }
            (None, false) => {
                let suggestion = "add `expect: allowed` or `expect: refused`";
                return step.reject(|| Mistake::new("this call has no `expect`", suggestion));
            }
        };
        for (key, value, verdicts) in [
            ("by", by, &[Verdict::Limited, Verdict::Shadow][..]),
            ("retry_after", retry_after, &[Verdict::Limited]),
            ("delay", delay, &[Verdict::Allowed, Verdict::Shadow]),
        ] {
            if let Some(value) = value.filter(|_| verdict.is_none_or(|it| !verdicts.contains(&it)))
            {
                let cause = format!("`{key}` goes with `expect: {}`", word(verdicts[0]));
                value.complain(cause, "remove it, or change `expect`");
            }
        }
        Some(Self {
            verdict,
            by: by.and_then(|by| by.parse("by: minute", |name| names::refuser(domain, name))),
            amounts: [(remaining, false), (used, true)]
                .into_iter()
                .filter_map(|(node, is_used)| Some(read_amounts(node?, is_used, domain)))
                .flatten()
                .collect(),
            retry_after: retry_after.and_then(|it| it.parse("12s", ExpectedTime::parse)),
            delay: delay.and_then(|it| it.parse("200ms", ExpectedTime::parse)),
        })
    }

    pub fn can_fail(&self) -> bool {
        self.verdict.is_some() || !self.amounts.is_empty()
    }

    /// Says how a call differs from what is expected, as the rest of a sentence about it.
    pub fn mismatch(&self, decision: &DecisionSummary, is_last: bool) -> Option<String> {
        let (found, expected) = self.verdict_mismatch(decision).or_else(|| {
            is_last.then(|| {
                self.time_mismatch(decision)
                    .or(self.amounts.iter().find_map(|it| it.mismatch(decision)))
            })?
        })?;
        Some(format!("{found}, but the step expects {expected}"))
    }

    fn verdict_mismatch(&self, decision: &DecisionSummary) -> Option<(String, String)> {
        let expected = self.verdict?;
        if decision.verdict == expected && (self.by.is_none() || self.by == decision.by) {
            return None;
        }
        let describe = |verdict, by: &Option<String>| {
            let by = by.as_ref().map(|by| format!(" by `{by}`")).unwrap_or_default();
            match verdict {
                Verdict::Allowed => "allowed".to_owned(),
                Verdict::Limited => format!("refused{by}"),
                Verdict::Shadow => format!("refused in shadow{by}"),
            }
        };
        Some((
            format!("was {}", describe(decision.verdict, &decision.by)),
            format!("it to be {}", describe(expected, &self.by)),
        ))
    }

    fn time_mismatch(&self, decision: &DecisionSummary) -> Option<(String, String)> {
        // The header `Retry-After` has whole seconds.
        let wait = decision.wait.map(|wait| wait.next_multiple_of(1000));
        let times = [
            ("retry_after", &self.retry_after, wait),
            ("delay", &self.delay, Some(decision.delay)),
        ];
        times.into_iter().find_map(|(key, expected, found)| {
            let expected = expected.as_ref().filter(|expected| !expected.accepts(found))?;
            let found = match found {
                None => NEVER.to_owned(),
                Some(0) => "0".to_owned(),
                Some(length) => Period::Fixed(length).with_count().to_string(),
            };
            Some((format!("had a `{key}` of {found}"), expected.written.clone()))
        })
    }
}

impl ExpectedAmount {
    fn mismatch(&self, decision: &DecisionSummary) -> Option<(String, String)> {
        let state = if self.is_used { "used" } else { "left" };
        let expected = format!("{} {state}", self.written);
        let Some(limit) = self.limit.as_ref().or(decision.binding.as_ref()) else {
            return Some(("met no limit that is enforced".into(), expected));
        };
        let counters = decision.limits.iter().filter(|usage| usage.name == *limit);
        let Some(LimitUsage { used, remaining, meter, notation, .. }) =
            counters.min_by_key(|usage| usage.remaining)
        else {
            return Some((format!("did not meet `{limit}`"), expected));
        };
        let amount = if self.is_used { *used } else { *remaining };
        let found = format!("ended with {} of `{limit}` {state}", notation.show(amount));
        match parse_metered(&self.written, meter.as_deref().unwrap_or_default(), notation) {
            Ok(written) => (written != amount).then_some((found, expected)),
            Err(mistake) => Some((found, format!("{expected} ({mistake})"))),
        }
    }
}

const NEVER: &str = "never";

impl ExpectedTime {
    /// Reads a time like `12s`, `60s..62s`, `0` or `never`.
    fn parse(text: &str) -> Result<Self, Mistake> {
        let length = |text: &str| match text.trim() {
            "0" | "0s" | "0ms" => Ok(0),
            text => parse_duration(text).map(Period::length),
        };
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let is_never = text.eq_ignore_ascii_case(NEVER);
        let range = if is_never { None } else { Some(length(least)?..=length(most)?) };
        Ok(Self { written: text.into(), range })
    }

    fn accepts(&self, found: Option<Millis>) -> bool {
        match (&self.range, found) {
            (Some(range), Some(found)) => range.contains(&found),
            (range, found) => range.is_none() && found.is_none(),
        }
    }
}

/// Gives a verdict's name in a test.
fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allowed => "allowed",
        Verdict::Limited => "refused",
        Verdict::Shadow => "shadow",
    }
}

fn parse_verdict(text: &str) -> Result<Verdict, Mistake> {
    let all = [Verdict::Allowed, Verdict::Limited, Verdict::Shadow];
    let found = all.into_iter().find(|&verdict| word(verdict).eq_ignore_ascii_case(text));
    found.ok_or_else(|| Mistake::unknown("verdict", text, all.map(word)))
}

/// Reads the value of `remaining` or `used`.
fn read_amounts(node: Node<'_>, is_used: bool, domain: &AnyDomain) -> Vec<ExpectedAmount> {
    const EXAMPLE: &str = "{ minute: 59 }";
    let read = |limit, amount: Node<'_>| {
        Some(ExpectedAmount { limit, is_used, written: amount.text(EXAMPLE)?.into() })
    };
    if !node.is_map() {
        return Vec::from_iter(read(None, node));
    }
    if node.entries(EXAMPLE).next().is_none() {
        node.complain("this names no limit", format!("write it like `{EXAMPLE}`"));
    }
    let amounts = node.entries(EXAMPLE).filter_map(|entry| {
        read(Some(entry.key.check(names::limit(domain, entry.name))?), entry.value)
    });
    amounts.collect()
}
