//! What a step expects of its calls, and how a decision falls short of that.

use std::ops::RangeInclusive;

use super::names;
use crate::{
    activity::Verdict,
    compat::AnyDomain,
    decision::DecisionSummary,
    limit::{Millis, Period},
    policy::{Mistake, parse_amount, parse_duration, yaml::Node},
};

/// `verdict` and `by` hold for each of a step's calls, and the rest for its last.
pub struct Expectation {
    verdict: Option<Verdict>,
    by: Option<String>,
    /// What is left of each of these limits. None stands for the binding one.
    remaining: Vec<(Option<String>, u64)>,
    retry_after: Option<ExpectedTime>,
    delay: Option<ExpectedTime>,
}

/// A length of time, a range of them, or `never`.
struct ExpectedTime {
    written: String,
    range: Option<RangeInclusive<Millis>>,
}

impl Expectation {
    pub fn read(
        step: Node<'_>,
        fields: [Option<Node<'_>>; 5],
        is_report: bool,
        domain: &AnyDomain,
    ) -> Option<Self> {
        let [expect, by, remaining, retry_after, delay] = fields;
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
            remaining: remaining.map(|it| read_remaining(it, domain)).unwrap_or_default(),
            retry_after: retry_after.and_then(|it| it.parse("12s", ExpectedTime::parse)),
            delay: delay.and_then(|it| it.parse("200ms", ExpectedTime::parse)),
        })
    }

    pub fn can_fail(&self) -> bool {
        self.verdict.is_some() || !self.remaining.is_empty()
    }

    /// Says how a call differs from what is expected, as the rest of a sentence about it.
    pub fn mismatch(&self, decision: &DecisionSummary, is_last: bool) -> Option<String> {
        let (found, expected) = self.verdict_mismatch(decision).or_else(|| {
            is_last.then(|| self.time_mismatch(decision).or(self.usage_mismatch(decision)))?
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

    fn usage_mismatch(&self, decision: &DecisionSummary) -> Option<(String, String)> {
        self.remaining.iter().find_map(|(limit, expected)| {
            let Some(limit) = limit.as_ref().or(decision.binding.as_ref()) else {
                return Some(("met no limit that is enforced".into(), format!("{expected} left")));
            };
            let counters = decision.limits.iter().filter(|usage| usage.name == *limit);
            let found = match counters.map(|usage| usage.remaining).min() {
                Some(left) if left == *expected => return None,
                Some(left) => format!("left {left} of `{limit}`"),
                None => format!("did not meet `{limit}`"),
            };
            Some((found, format!("{expected} left")))
        })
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

fn read_remaining(node: Node<'_>, domain: &AnyDomain) -> Vec<(Option<String>, u64)> {
    const EXAMPLE: &str = "remaining: { minute: 59 }";
    if !node.is_map() {
        return Vec::from_iter(node.parse(EXAMPLE, parse_amount).map(|amount| (None, amount)));
    }
    if node.entries(EXAMPLE).next().is_none() {
        node.complain("`remaining` names no limit", format!("write it like `{EXAMPLE}`"));
    }
    let amounts = node.entries(EXAMPLE).filter_map(|entry| {
        let limit = entry.key.check(names::limit(domain, entry.name))?;
        Some((Some(limit), entry.value.parse(EXAMPLE, parse_amount)?))
    });
    amounts.collect()
}
