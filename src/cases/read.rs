//! Reads cases and their steps. Each reader reports what is wrong and goes on with the rest.

use std::path::PathBuf;

use jiff::Timestamp;

use super::{CallStep, CaseStep, Expectation, PolicyCase, request::Requests};
use crate::{
    compat::{AnyDomain, Policy},
    limit::Millis,
    policy::{
        Mistake, Problems, files, parse_amount, parse_duration,
        yaml::{self, Node},
    },
};

const CASE_EXAMPLE: &str = "- { name: a tenant may call, steps: [...] }";
const STEP_EXAMPLE: &str = "- { call: { tenant: acme }, expect: allowed }";
const TIME_EXAMPLE: &str = "at: 2027-01-31T23:59:00Z";

/// A case begins at 2027-01-01T00:00:00Z unless it says otherwise, so that each run is the same.
const DEFAULT_START: Millis = 1_798_761_600_000;
/// A case's clock stays within the years 2000 to 2199.
const CLOCK_RANGE: std::ops::Range<Millis> = 946_684_800_000..7_258_118_400_000;
const MAX_TIMES: u64 = 1_000_000;

const STEP_KEYS: [&str; 22] = [
    "wait",
    "at",
    "credit",
    "times",
    "every",
    "expect",
    "by",
    "remaining",
    "used",
    "retry_after",
    "delay",
    "call",
    "report",
    "descriptors",
    "hits",
    "meters",
    "lease",
    "status",
    "duration",
    "spent",
    "release",
    "refund",
];

/// Reads the cases in these files, and checks the names that they use against the policy.
pub fn read(files: Vec<PathBuf>, policy: &Policy) -> Result<Vec<PolicyCase<'_>>, Problems> {
    let files = files::read_all(files)?;
    let texts = files.iter().map(|(file, text)| (&**file, &**text));
    let mut cases = Vec::new();
    let (problems, _) = yaml::read_files(texts, no_cases, |documents| {
        for root in documents.iter().map(|document| document.root()) {
            if root.items().len() == 0 {
                root.reject::<()>(no_cases);
            }
            cases.extend(root.items().filter_map(|case| read_case(case, policy)));
        }
    });
    if problems.is_empty() { Ok(cases) } else { Err(Problems(problems)) }
}

fn no_cases() -> Mistake {
    Mistake::new("this file holds no case", format!("write one like `{CASE_EXAMPLE}`"))
}

fn read_case<'p>(case: Node<'_>, policy: &'p Policy) -> Option<PolicyCase<'p>> {
    let problems = case.problems_so_far();
    let [name, domain, start, steps] = case.fields(CASE_EXAMPLE, ["name", "domain", "at", "steps"]);
    // What was misspelt has been reported, and is the real cause of whatever seems missing.
    let is_sound = || case.problems_so_far() == problems;
    let required = |key: &str| {
        let mistake = || Mistake::new(format!("this case has no `{key}`"), no_cases().suggestion);
        is_sound().then(|| case.reject(mistake)).flatten()
    };
    let name = name.or_else(|| required("name"))?.text("name: a free tenant gets 60 a minute")?;
    let steps = steps.filter(|steps| steps.items().len() > 0).or_else(|| required("steps"))?;
    let domain = read_domain(case, domain, policy)?;

    let mut now = start.map_or(Some(DEFAULT_START), |at| at.parse(TIME_EXAMPLE, parse_time))?;
    let (mut actions, mut ends_with_a_test) = (Vec::new(), false);
    for (index, step) in steps.items().enumerate() {
        let action = read_step(step, index, domain, &mut now);
        ends_with_a_test =
            matches!(&action, Some(CaseStep::Calls(it)) if it.expectation.can_fail());
        actions.extend(action.map(|action| (step.line(), action)));
    }
    if is_sound() && !ends_with_a_test {
        steps.items().last()?.complain(
            "the case ends with a step that expects nothing",
            "add a call after it that shows its effect, or remove it",
        );
    }
    let (file, line) = (case.path().into(), case.line());
    Some(PolicyCase { name: name.into(), file, line, domain, steps: actions })
}

fn read_domain<'p>(
    case: Node<'_>,
    name: Option<Node<'_>>,
    policy: &'p Policy,
) -> Option<&'p AnyDomain> {
    let known = || policy.domains().iter().map(|domain| &**domain.name());
    let Some(name) = name else {
        return case.check(policy.choose_domain(None).map_err(|_| {
            let suggestion = format!("give it a `domain`: {}", itertools::join(known(), ", "));
            Mistake::new("this case does not say which domain it tests", suggestion)
        }));
    };
    name.parse("domain: api", |name| {
        policy.domain(name).ok_or_else(|| Mistake::unknown("domain", name, known()))
    })
}

/// Reads a step, and moves `now` to its end. It gives None if the step does no more than that.
fn read_step(
    step: Node<'_>,
    index: usize,
    domain: &AnyDomain,
    now: &mut Millis,
) -> Option<CaseStep> {
    let problems = step.problems_so_far();
    let fields = step.fields(STEP_EXAMPLE, STEP_KEYS);
    if step.problems_so_far() > problems {
        return None;
    }
    let [wait, at, credit, times, every, rest @ ..] = fields;
    let [expect, by, remaining, used, retry_after, delay, request @ ..] = rest;
    if wait.or(at).or(credit).is_some() && fields.iter().flatten().count() > 1 {
        let cause = "a step with `wait`, `at` or `credit` has no other key";
        return step.reject(|| Mistake::new(cause, "make it two steps"));
    }
    if let Some(credit) = credit {
        return read_credit(credit);
    }
    if wait.or(at).is_some() {
        *now = read_new_time(wait, at, *now)?;
        return None;
    }

    let Requests { request, report, is_report } = Requests::read(step, index, request, domain)?;
    let expected = [expect, by, remaining, used, retry_after, delay];
    let expectation = Expectation::read(step, expected, is_report, domain)?;
    let times = times.map_or(Some(1), |times| times.parse("times: 60", parse_times))?;
    let every = every.map_or(Some(0), |every| {
        if times == 1 {
            every.complain("`every` is the time between several calls", "add `times`");
        }
        Some(every.parse("every: 1s", parse_duration)?.length())
    })?;
    let start = *now;
    *now = step.check(check_time(start + every * (times - 1)))?;
    Some(CaseStep::Calls(CallStep { start, times, every, request, report, expectation }.into()))
}

/// Reads the words of a credit. The directory checks them when the case runs.
fn read_credit(credit: Node<'_>) -> Option<CaseStep> {
    const EXAMPLE: &str = "credit: { tenant: acme, limit: credits, amount: $25 }";
    let [Some(tenant), Some(limit), Some(amount)] =
        credit.fields(EXAMPLE, ["tenant", "limit", "amount"])
    else {
        let cause = "a credit needs a `tenant`, a `limit` and an `amount`";
        return credit.reject(|| Mistake::new(cause, format!("write it like `{EXAMPLE}`")));
    };
    let [tenant, limit, amount] =
        [tenant, limit, amount].map(|it| it.text(EXAMPLE).map(Into::into));
    Some(CaseStep::Credit { tenant: tenant?, limit: limit?, amount: amount? })
}

/// Says whether this is one of a step's own keys.
pub(super) fn is_step_key(name: &str) -> bool {
    STEP_KEYS.contains(&name)
}

fn read_new_time(wait: Option<Node<'_>>, at: Option<Node<'_>>, now: Millis) -> Option<Millis> {
    if let Some(wait) = wait {
        return wait.parse("wait: 62s", |text| check_time(now + parse_duration(text)?.length()));
    }
    at?.parse(TIME_EXAMPLE, |text| {
        Some(parse_time(text)?).filter(|&time| time >= now).ok_or_else(|| {
            let cause = format!("the case is already at {}", timestamp(now));
            Mistake::new(cause, "write a later time, or begin the case earlier with `at`")
        })
    })
}

fn parse_times(text: &str) -> Result<u64, Mistake> {
    Some(parse_amount(text)?).filter(|times| (1..=MAX_TIMES).contains(times)).ok_or_else(|| {
        let suggestion = format!("write 1 to {MAX_TIMES}; `hits` charges many at once");
        Mistake::new(format!("a step cannot make {text} calls"), suggestion)
    })
}

fn parse_time(text: &str) -> Result<Millis, Mistake> {
    let time: Timestamp = text.parse().map_err(|_| {
        Mistake::new(
            format!("`{text}` is not a date and a time with an offset from UTC"),
            "write it like `2027-01-31T23:59:00Z` or `2027-01-31T23:59:00+01:00`",
        )
    })?;
    check_time(time.as_millisecond().try_into().unwrap_or(0))
}

fn check_time(time: Millis) -> Result<Millis, Mistake> {
    Some(time).filter(|time| CLOCK_RANGE.contains(time)).ok_or_else(|| {
        Mistake::new("this time is out of range", "keep the case within the years 2000 to 2199")
    })
}

/// Converts a time of a case's clock.
pub(super) fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time as i64).expect("a case's clock is in range")
}
