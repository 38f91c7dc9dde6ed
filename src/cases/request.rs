//! Turns a step into the `ShouldRateLimit` requests that a gateway would send for it.

use super::names;
use crate::{
    api::rls,
    compat::{AnyDomain, WIRE_UNITS},
    decision::Intent,
    policy::{
        Domain, Mistake, Options, ResponseStatus,
        attribute::{DURATION, LEASE, METER, RELEASE, SPENT, STATUS},
        parse_amount, parse_metered, parse_rate, parse_timeout,
        yaml::Node,
    },
    proto::envoy::{Entry, RateLimitDescriptor, RateLimitOverride, RateLimitRequest},
};

/// In a value, this stands for the number of the call within its step.
const CALL_NUMBER: &str = "{n}";
const ATTRIBUTES_EXAMPLE: &str = "{ tenant: acme, path: /v1/search }";

type Descriptors = Vec<RateLimitDescriptor>;

/// What a step sends each time.
pub struct Requests {
    pub request: RateLimitRequest,
    /// The report of the response, which follows a request that passes.
    pub report: Option<RateLimitRequest>,
    /// The request is itself a report, and so cannot be refused.
    pub is_report: bool,
}

/// The keys of a step that say what its call asks for or reports.
struct Details<'a> {
    hits: Option<Node<'a>>,
    meters: Option<Node<'a>>,
    lease: Option<Node<'a>>,
    status: Option<Node<'a>>,
    duration: Option<Node<'a>>,
    spent: Option<Node<'a>>,
    release: Option<Node<'a>>,
    refund: Option<Node<'a>>,
}

impl Requests {
    /// Reads the step that has this index in its case.
    pub fn read(
        step: Node<'_>,
        index: usize,
        fields: [Option<Node<'_>>; 11],
        domain: &AnyDomain,
    ) -> Option<Self> {
        let problems = step.problems_so_far();
        let [call, report, list, hits, meters, lease, status, duration, spent, release, refund] =
            fields;
        let details = Details { hits, meters, lease, status, duration, spent, release, refund };
        let (descriptors, report) = match (call, report, list, domain.as_native()) {
            (Some(call), None, None, Some(domain)) => details.call(call, index, domain),
            (None, Some(report), None, Some(domain)) => (details.report(report, domain), None),
            (Some(call), None, None, None) => (details.descriptors([call].into_iter()), None),
            (None, None, Some(list), _) => (details.descriptors(list.items()), None),
            (None, Some(report), None, None) => {
                let cause = "envoyproxy/ratelimit's format has no reports";
                return report.reject(|| Mistake::new(cause, "make a `call` with `hits`"));
            }
            _ => {
                let suggestion =
                    "give it one of `call`, `report`, `descriptors`, `credit`, `wait` and `at`";
                return step.reject(|| Mistake::new("a step must do one thing", suggestion));
            }
        };
        if step.problems_so_far() > problems {
            return None;
        }
        let to_request = |descriptors| RateLimitRequest {
            domain: domain.name().to_string(),
            descriptors,
            hits_addend: 0,
        };
        let (request, report) = (to_request(descriptors), report.map(to_request));
        let is_report = step
            .check(is_report(&request, domain).map_err(|cause| {
                Mistake::new(cause, "write a call that the service would take")
            }))?;
        Some(Self { request, report, is_report })
    }
}

/// Says whether a request is a report, or else why the service would not take it.
fn is_report(request: &RateLimitRequest, domain: &AnyDomain) -> Result<bool, String> {
    rls::check_bounds(request)?;
    Ok(match domain {
        AnyDomain::Native(_) => matches!(rls::to_call(request)?.intent, Intent::Report(_)),
        AnyDomain::Descriptors(_) => request.descriptors.iter().all(|it| it.is_negative_hits),
    })
}

/// Gives the request of a step's call that has this number.
pub fn numbered(request: &RateLimitRequest, number: u64) -> RateLimitRequest {
    let mut request = request.clone();
    for entry in request.descriptors.iter_mut().flat_map(|descriptor| &mut descriptor.entries) {
        entry.value = entry.texts().1.replace(CALL_NUMBER, &number.to_string()).into();
    }
    request
}

impl Details<'_> {
    /// Gives the descriptors of a call, and of the report of its response if the step describes one.
    fn call(
        &self,
        call: Node<'_>,
        index: usize,
        domain: &Domain,
    ) -> (Descriptors, Option<Descriptors>) {
        forbid("`call`", [("release", self.release), ("refund", self.refund)]);
        let attributes = read_entries(call, Some(domain));
        call.check(names::check_method(domain, &attributes));
        let has_response = self.status.or(self.duration).or(self.spent).is_some();
        let lease = read_id(self.lease)
            .or_else(|| has_response.then(|| format!("step {index}, call {CALL_NUMBER}")));
        let report = has_response.then(|| self.reported(&attributes, &lease, &lease, domain));

        let entries = [attributes, Vec::from_iter(entry(LEASE, &lease))].concat();
        let mut descriptors = vec![descriptor(entries, read_hits(self.hits))];
        descriptors.extend(read_amounts(self.meters, METER, domain));
        (descriptors, report)
    }

    fn report(&self, report: Node<'_>, domain: &Domain) -> Descriptors {
        forbid("`report`", [("hits", self.hits), ("meters", self.meters)]);
        if let (Some(detail), None) = (self.status.or(self.duration), self.release) {
            detail
                .complain("a report's `status` or `duration` is that of a lease", "add `release`");
        } else if self.spent.or(self.release).or(self.refund).is_none() {
            report.complain("this report tells of nothing", "add `spent`, `release` or `refund`");
        }
        let (attributes, lease) = (read_entries(report, Some(domain)), read_id(self.lease));
        let mut descriptors = self.reported(&attributes, &lease, &read_id(self.release), domain);
        let refunds = match self.refund {
            Some(hits) if !hits.is_map() => vec![descriptor(Vec::new(), read_hits(Some(hits)))],
            meters => read_amounts(meters, METER, domain),
        };
        let negative = |refund| RateLimitDescriptor { is_negative_hits: true, ..refund };
        descriptors.extend(refunds.into_iter().map(negative));
        descriptors
    }

    /// Gives the descriptors that report the step's response, and what it has `spent`.
    fn reported(
        &self,
        attributes: &[Entry],
        lease: &Option<String>,
        release: &Option<String>,
        domain: &Domain,
    ) -> Descriptors {
        let status = self.status.and_then(|status| status.parse("status: 401", parse_status));
        let duration = self.duration.and_then(|it| it.parse("duration: 420ms", parse_timeout));
        let duration = duration.map(|duration| duration.as_millis().to_string());
        let added = [
            entry(LEASE, lease),
            entry(RELEASE, release),
            entry(STATUS, &status),
            entry(DURATION, &duration),
        ];
        let entries = attributes.iter().cloned().chain(added.into_iter().flatten());
        let mut descriptors = vec![descriptor(entries.collect(), None)];
        descriptors.extend(read_amounts(self.spent, SPENT, domain));
        descriptors
    }

    /// Reads descriptors that are sent just as they are written.
    fn descriptors<'a>(&self, list: impl Iterator<Item = Node<'a>>) -> Descriptors {
        let Self { hits, meters, lease, status, duration, spent, release, refund } = *self;
        forbid(
            "descriptors",
            [
                ("meters", meters),
                ("lease", lease),
                ("status", status),
                ("duration", duration),
                ("spent", spent),
                ("release", release),
                ("refund", refund),
            ],
        );
        list.map(|item| read_descriptor(item, read_hits(hits))).collect()
    }
}

/// Reports each of these keys that the step has.
fn forbid<const N: usize>(beside: &str, keys: [(&str, Option<Node<'_>>); N]) {
    for (key, value) in keys {
        if let Some(value) = value {
            value.complain(format!("`{key}` does not go with {beside}"), "remove it");
        }
    }
}

fn descriptor(entries: Vec<Entry>, hits: Option<u64>) -> RateLimitDescriptor {
    RateLimitDescriptor { entries, hits_addend: hits.map(Into::into), ..Default::default() }
}

fn entry(key: &str, value: &Option<String>) -> Option<Entry> {
    value.as_ref().map(|value| Entry::new(key, value))
}

fn read_id(id: Option<Node<'_>>) -> Option<String> {
    id?.text("job-1").map(Into::into)
}

fn read_hits(hits: Option<Node<'_>>) -> Option<u64> {
    hits?.parse("hits: 10", parse_amount)
}

fn parse_status(text: &str) -> Result<String, Mistake> {
    let is_status = ResponseStatus::parse(text).is_some() || ["0", "499"].contains(&text);
    is_status.then(|| text.into()).ok_or_else(|| {
        Mistake::new(format!("`{text}` is not an HTTP status"), "write one number, like `401`")
    })
}

/// Reads attributes in their order. A list gives one name several values. With a `domain`, they are
/// checked against it.
fn read_entries(map: Node<'_>, domain: Option<&Domain>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for attribute in map.entries(ATTRIBUTES_EXAMPLE) {
        if attribute.value.items().len() == 0 {
            let cause = "an attribute has no value";
            attribute.key.complain(cause, format!("write it like `{ATTRIBUTES_EXAMPLE}`"));
        }
        for value in attribute.value.items().filter_map(|it| it.verbatim(ATTRIBUTES_EXAMPLE)) {
            if let Some(domain) = domain {
                attribute.key.check(names::check_attribute(domain, attribute.name, value));
            }
            entries.push(Entry::new(attribute.name, value));
        }
    }
    entries
}

/// Gives a descriptor for each meter's amount, with the meter's name under `key`.
fn read_amounts(map: Option<Node<'_>>, key: &str, domain: &Domain) -> Descriptors {
    const EXAMPLE: &str = "{ tokens: 500 }";
    let Some(map) = map else { return Vec::new() };
    if map.is_empty() || map.is_map() && map.entries(EXAMPLE).next().is_none() {
        map.complain("this names no meter", format!("write it like `{EXAMPLE}`"));
    }
    let amounts = map.entries(EXAMPLE).filter_map(|it| {
        let meter = it.key.check(names::meter(domain, it.name))?;
        let amount =
            it.value.parse(EXAMPLE, |text| parse_metered(text, &meter, domain.notation(&meter)))?;
        Some(descriptor(vec![Entry::new(key, meter)], Some(amount)))
    });
    amounts.collect()
}

/// Reads a map of entries, or the long form, which has them under `entries`.
fn read_descriptor(item: Node<'_>, hits_of_step: Option<u64>) -> RateLimitDescriptor {
    if !item.find("entries").is_some_and(|it| it.value.is_map() || it.value.is_list()) {
        return descriptor(read_entries(item, None), hits_of_step);
    }
    let [maps, hits, limit, refund] =
        item.fields("{ entries: { user: a }, hits: 5 }", ["entries", "hits", "limit", "refund"]);
    let entries = maps.into_iter().flat_map(Node::items).flat_map(|map| read_entries(map, None));
    RateLimitDescriptor {
        limit: limit.and_then(|limit| limit.parse("limit: 10/min", parse_own_limit)),
        is_negative_hits: refund.and_then(Node::switch).unwrap_or(false),
        ..descriptor(entries.collect(), read_hits(hits).or(hits_of_step))
    }
}

/// Reads the limit that a descriptor brings along.
fn parse_own_limit(text: &str) -> Result<RateLimitOverride, Mistake> {
    let rate = parse_rate(text, &Options::default())?;
    let (multiplier, unit) = rate.period.in_units();
    let limit = || {
        let &(unit, _) = WIRE_UNITS.iter().find(|(_, own)| *own == unit)?;
        let multiplier = u32::try_from(multiplier).ok()?;
        Some(RateLimitOverride {
            requests_per_unit: rate.count.try_into().ok()?,
            unit: unit as i32,
            unit_multiplier: (multiplier > 1).then(|| multiplier.into()),
        })
    };
    limit().ok_or_else(|| {
        let suggestion = format!("write at most {} in whole seconds or more", u32::MAX);
        Mistake::new(format!("a descriptor cannot bring the limit `{text}`"), suggestion)
    })
}
