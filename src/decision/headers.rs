//! The headers that tell the end client of its limits.

use std::{borrow::Cow, iter};

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Decision, LimitState};
use crate::{
    limit::{Kind, Period},
    policy::{HeaderFamily, Rule, attribute::CORS_ORIGIN},
};

const LIMIT: &str = "X-RateLimit-Limit";
pub const REMAINING: &str = "X-RateLimit-Remaining";
const RESET: &str = "X-RateLimit-Reset";
const OVERAGE: &str = "X-RateLimit-Overage";
pub const RETRY_AFTER: &str = "Retry-After";
const IETF_POLICY: &str = "RateLimit-Policy";
const IETF_STATE: &str = "RateLimit";

/// The largest integer of a structured field.
const IETF_MAX: u64 = 999_999_999_999_999;
/// So many policies keep the field well within what proxies allow for a response's headers.
const MAX_IETF_POLICIES: usize = 8;
/// A scheme, the longest name of a host, and a port fit in this.
const MAX_ORIGIN_BYTES: usize = 300;

/// These are each draft's names for what is left of a limit, and for the time that this holds for.
const DRAFT_11: [char; 2] = ['r', 't'];
const DRAFT_12: [char; 2] = ['a', 'w'];

/// The families that write the same headers.
type Families = &'static [HeaderFamily];
const X_RATELIMIT: Families = &[HeaderFamily::XRateLimit];
const IETF: Families = &[HeaderFamily::Ietf, HeaderFamily::Ietf12];

type ResponseHeader = (Cow<'static, str>, String);

impl<'a> Decision<'a> {
    /// Gives the headers for the end client, in the families that the policy has chosen.
    pub fn headers(&self) -> Vec<ResponseHeader> {
        let mut headers = Vec::with_capacity(4);
        // Beside a refusal by a limit that a family leaves out, what the others have left misleads.
        let refusing = self.enforced().filter(|state| state.reading.refuses());
        let refusing = LimitState::binding(refusing);
        if refusing.is_none_or(|state| self.is_in(X_RATELIMIT, state)) {
            headers.extend(self.binding_by_meter(X_RATELIMIT).flat_map(x_ratelimit));
        }
        if self.shown_in(IETF).next().is_some() && refusing.is_none_or(|it| self.is_in(IETF, it)) {
            headers.extend(self.ietf(refusing));
        }
        headers.extend(self.wait().map(|wait| (RETRY_AFTER.into(), seconds(wait).to_string())));
        if let Some(origin) = self.refused_by().and_then(|_| self.origin()) {
            let exposed = headers.iter().map(|(name, _)| name).join(", ");
            headers.extend(cors(origin, exposed));
        }
        headers
    }

    /// Gives the origin of the page that made the call, if it can be repeated in a header.
    fn origin(&self) -> Option<&'a str> {
        self.attributes.values(CORS_ORIGIN).next().filter(|origin| {
            origin.len() <= MAX_ORIGIN_BYTES && origin.bytes().all(|byte| byte.is_ascii_graphic())
        })
    }

    /// Says whether any of these families tells of a limit.
    fn is_in(&self, families: Families, state: &LimitState<'_>) -> bool {
        let own = state.rule.options.headers.as_deref().unwrap_or(&self.domain.headers);
        own.iter().any(|family| families.contains(family))
    }

    fn shown_in(&self, families: Families) -> impl Iterator<Item = &LimitState<'a>> {
        self.enforced().filter(move |state| self.is_in(families, state))
    }

    /// Gives the limit that speaks for requests, and then the one that speaks for each meter.
    fn binding_by_meter(&self, families: Families) -> impl Iterator<Item = &LimitState<'a>> {
        let meter_of = |state: &LimitState<'a>| state.rule.options.meter.as_deref();
        let meters = self.enforced().filter_map(meter_of).sorted_unstable().dedup();
        iter::once(None).chain(meters.map(Some)).filter_map(move |meter| {
            LimitState::binding(self.shown_in(families).filter(|state| meter_of(state) == meter))
        })
    }

    /// Writes the two headers of draft-ietf-httpapi-ratelimit-headers.
    fn ietf(&self, refusing: Option<&LimitState<'a>>) -> [ResponseHeader; 2] {
        // `Retry-After` may not come before the end of a window that is named.
        let states = match refusing {
            Some(state) => vec![state],
            None => self.binding_by_meter(IETF).take(MAX_IETF_POLICIES).collect_vec(),
        };
        let policies =
            states.iter().copied().chain(self.shown_in(IETF)).unique_by(|state| state.rule.number);
        let mut items = states.iter().map(|state| {
            ietf_state(
                state,
                if self.is_in(&[HeaderFamily::Ietf12], state) { DRAFT_12 } else { DRAFT_11 },
            )
        });
        [
            (IETF_POLICY.into(), policies.take(MAX_IETF_POLICIES).map(ietf_policy).join(", ")),
            (IETF_STATE.into(), items.join(", ")),
        ]
    }
}

/// A refusal never reaches the app, so these stand in for the app's own CORS headers.
fn cors(origin: &str, exposed: String) -> impl Iterator<Item = ResponseHeader> {
    let headers = [
        ("Access-Control-Allow-Origin", origin.to_owned()),
        ("Access-Control-Allow-Credentials", "true".to_owned()),
        ("Access-Control-Expose-Headers", exposed),
    ];
    headers
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value))
}

fn seconds(millis: u64) -> u64 {
    millis.div_ceil(1000)
}

/// Writes the `X-RateLimit-*` headers. Those of a meter end in its name.
fn x_ratelimit<'a>(state: &LimitState<'a>) -> impl Iterator<Item = ResponseHeader> + use<'a> {
    let Rule { limit, options, .. } = state.rule;
    let number = |amount| options.notation.number(amount);
    let reset = seconds(state.reading.at + state.reading.full_in);
    let values = [
        Some((LIMIT, number(limit.size()))),
        Some((REMAINING, number(state.remaining()))),
        (!limit.is_balance()).then(|| (RESET, reset.to_string())),
        (options.soft && state.overage() > 0).then(|| (OVERAGE, number(state.overage()))),
    ];
    let meter = options.meter.as_deref().and_then(|meter| meter.split_at_checked(1));
    values.into_iter().flatten().map(move |(name, value)| match meter {
        Some((first, rest)) => (format!("{name}-{}{rest}", first.to_uppercase()).into(), value),
        None => (name.into(), value),
    })
}

/// Writes a string of a structured field, which holds only printable ASCII.
fn quoted(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');
    format!("\"{}\"", utf8_percent_encode(text, ESCAPED))
}

fn ietf_policy(state: &LimitState<'_>) -> String {
    let (limit, rate) = (state.rule.limit, state.rule.limit.rate);
    let window = match (limit.kind, rate.period) {
        (Kind::Concurrent, _) => ";qu=\"concurrent-requests\"".to_owned(),
        _ if limit.is_balance() => String::new(),
        (_, Period::Months(_)) => String::new(),
        // The window of a bucket or a queue is the time that it takes to fill.
        (_, Period::Fixed(length)) => {
            let times = u128::from(limit.size().max(1)) * u128::from(length);
            let window = times.div_ceil(u128::from(rate.count.max(1)) * 1000);
            format!(";w={}", window.min(IETF_MAX.into()))
        }
    };
    // The draft has no way to name other units.
    let unit = state.rule.options.meter.as_deref().map(|meter| match meter {
        "bytes" => ";qu=\"content-bytes\"".to_owned(),
        _ => format!(";weir-unit={}", quoted(meter)),
    });
    let (name, size) = (quoted(&state.rule.name), limit.size().min(IETF_MAX));
    // Its amounts are whole numbers, so they are those that are counted.
    let decimals = match state.rule.options.notation.decimals {
        0 => String::new(),
        decimals => format!(";weir-decimals={decimals}"),
    };
    format!("{name};q={size}{window}{}{decimals}", unit.unwrap_or_default())
}

fn ietf_state(state: &LimitState<'_>, [left_key, time_key]: [char; 2]) -> String {
    let (name, left) = (quoted(&state.rule.name), state.remaining().min(IETF_MAX));
    if state.rule.limit.kind == Kind::Concurrent || state.rule.limit.is_balance() {
        return format!("{name};{left_key}={left}");
    }
    let time = seconds(state.wait().unwrap_or(state.reading.full_in));
    format!("{name};{left_key}={left};{time_key}={time}")
}
