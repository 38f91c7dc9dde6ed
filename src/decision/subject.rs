//! A call as the policy sees it: its client, tier, endpoints and attributes.

use std::{borrow::Cow, net::IpAddr};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{
    Attributes,
    client::{Client, Network, parse_address},
    credential::Credential,
};
use crate::limit::Calendar;
use crate::policy::{
    AccessList, Condition, Domain, KeyHash, RequestPath, Rule, Tenant,
    attribute::{API_KEY, ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TENANT, TIER},
    lowercase,
};

type Values<'a> = Vec<Cow<'a, str>>;

/// Whether limits get a say in a call.
pub enum Standing {
    Denied,
    Conflicting,
    Exempt,
    Counted,
}

pub struct Subject<'a> {
    pub domain: &'a Domain,
    pub client: Client<'a>,
    pub tier: Option<usize>,
    pub tenant: Option<&'a Tenant>,
    /// In the order that the policy declares them.
    pub endpoints: SmallVec<[usize; 4]>,
    /// The call names two tenants or two keys.
    conflicting: bool,
    attributes: &'a Attributes<'a>,
    addresses: SmallVec<[IpAddr; 1]>,
    credential: Option<Credential<'a>>,
    /// The values of `{name}` segments.
    captures: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Subject<'a> {
    pub fn new(domain: &'a Domain, attributes: &'a Attributes<'a>) -> Self {
        let mut subject = Self {
            domain,
            client: Client::Anonymous,
            tier: domain.anonymous_tier,
            tenant: None,
            endpoints: SmallVec::new(),
            conflicting: false,
            attributes,
            addresses: attributes.values(REMOTE_ADDRESS).filter_map(parse_address).collect(),
            credential: None,
            captures: Vec::new(),
        };
        subject.identify();
        subject.find_endpoints();
        subject
    }

    fn identify(&mut self) {
        let Self { domain, attributes, .. } = *self;
        let mut vouched = attributes.values(TENANT).dedup();
        let credentials = attributes.values(API_KEY).map(|value| Credential::find(domain, value));
        let mut credentials = credentials.dedup_by(|one, other| one.key == other.key);
        let (vouched_for, credential) = (vouched.next(), credentials.next());
        self.conflicting = vouched.next().is_some() || credentials.next().is_some();

        let owner =
            credential.as_ref().and_then(|credential| credential.known).map(|key| &*key.tenant);
        let name = vouched_for.or(owner);
        if let Some(name) = name {
            self.client = Client::Tenant(name);
            self.tenant = domain.tenants.get(name);
            self.tier = match self.tenant {
                Some(tenant) => tenant.tier,
                None => attributes
                    .values(TIER)
                    .find_map(|tier| domain.tier_names.find(tier))
                    .or(domain.default_tier),
            };
        } else if let Some(credential) =
            credential.as_ref().filter(|_| domain.unknown_keys_are_clients)
        {
            self.client = Client::Key(KeyHash::of(credential.key.as_bytes()));
            self.tier = domain.default_tier;
        } else if let Some(&address) = self.addresses.first() {
            self.client = Client::Address(address.into());
        }
        // Another tenant's key lends this one no attributes.
        self.credential =
            credential.map(|it| Credential { known: it.known.filter(|_| owner == name), ..it });
    }

    fn find_endpoints(&mut self) {
        let Self { domain, attributes, .. } = *self;
        self.endpoints.extend(
            attributes.values(ENDPOINT).filter_map(|name| domain.endpoints.names.find(name)),
        );
        for path in attributes.values(PATH).dedup().map(RequestPath::new) {
            domain.endpoints.find(attributes.values(METHOD), &path, |endpoint, captures| {
                self.endpoints.push(endpoint);
                self.captures.extend(
                    captures.into_iter().map(|(name, at)| (name, path.segments()[at].clone())),
                );
            });
        }
        self.endpoints.sort_unstable();
        self.endpoints.dedup();
    }

    pub fn tier_name(&self) -> Option<&'a str> {
        self.tier.map(|tier| &**self.domain.tier_names.get(tier))
    }

    /// A tenant's own calendar serves for its own quotas, and the policy's for shared ones.
    pub fn calendar(&self, rule: &Rule) -> &'a Calendar {
        self.tenant
            .filter(|_| !rule.shared)
            .map_or(&self.domain.calendar, |tenant| &tenant.calendar)
    }

    pub fn endpoint_names(&self) -> impl Iterator<Item = &'a str> {
        self.endpoints.iter().map(|&endpoint| &**self.domain.endpoints.names.get(endpoint))
    }

    pub fn standing(&self) -> Standing {
        if self.is_denied() {
            Standing::Denied
        } else if self.conflicting {
            Standing::Conflicting
        } else if self.is_exempt() {
            Standing::Exempt
        } else {
            Standing::Counted
        }
    }

    /// Whether this rule's refusals, or with None the policy's own, are only reported.
    pub fn is_in_shadow(&self, rule: Option<&Rule>) -> bool {
        let name = if let Client::Tenant(name) = self.client { Some(name) } else { None };
        let of_tenant = self.tenant.and_then(|tenant| tenant.shadow);
        let of_rule = rule.and_then(|rule| rule.options.shadow.covers(name));
        of_tenant == Some(true)
            || of_rule.or(of_tenant).or(self.domain.shadow.covers(name)) == Some(true)
    }

    fn is_denied(&self) -> bool {
        let deny = &self.domain.deny;
        self.is_named_in(deny)
            || self.addresses.iter().any(|&address| deny.addresses.contains(address))
    }

    /// One allowed address among others is not enough, since it could be the forged one.
    fn is_exempt(&self) -> bool {
        let allow = &self.domain.allow;
        self.is_named_in(allow)
            || !self.addresses.is_empty()
                && self.addresses.iter().all(|&address| allow.addresses.contains(address))
    }

    fn is_named_in(&self, list: &AccessList) -> bool {
        matches!(self.client, Client::Tenant(name) if list.tenants.contains(name))
            || self.endpoints.iter().any(|endpoint| list.endpoints.contains(endpoint))
    }

    pub fn meets(&self, condition: &Condition) -> bool {
        let (exact, caseless) = self.values(&condition.attribute);
        exact.iter().any(|value| condition.accepts(value, false))
            || caseless.iter().any(|value| condition.accepts(value, true))
    }

    /// The values that `per` makes counters for, each once.
    pub fn counted_values(&self, name: &str) -> Values<'_> {
        let mut values: Values = match name {
            REMOTE_ADDRESS => self
                .addresses
                .iter()
                .map(|&address| Network::from(address).to_string().into())
                .collect(),
            // Anyone can make up a key, and must not get a counter for each.
            API_KEY if matches!(self.client, Client::Address(_) | Client::Anonymous) => {
                Values::new()
            }
            ENDPOINT => self.endpoint_names().take(1).map(lowercase).collect(),
            _ => {
                let (exact, caseless) = self.values(name);
                exact.into_iter().chain(caseless).collect()
            }
        };
        values.sort_unstable();
        values.dedup();
        values
    }

    /// An attribute's values: those whose letter case matters, and in lower case those whose
    /// case does not.
    fn values(&self, name: &str) -> (Values<'_>, Values<'_>) {
        let exact = |values| (values, Values::new());
        let caseless = |values| (Values::new(), values);
        let sent = self.attributes.values(name);
        match name {
            TENANT => exact(match self.client {
                Client::Tenant(name) => vec![name.into()],
                _ => Values::new(),
            }),
            API_KEY => exact(
                self.credential.iter().map(|credential| Cow::from(&*credential.key)).collect(),
            ),
            REMOTE_ADDRESS => {
                caseless(self.addresses.iter().map(|address| address.to_string().into()).collect())
            }
            TIER => caseless(self.tier_name().into_iter().map(lowercase).collect()),
            ENDPOINT => caseless(self.endpoint_names().map(lowercase).collect()),
            METHOD => caseless(sent.map(lowercase).collect()),
            PATH => caseless(sent.map(|path| RequestPath::new(path).to_string().into()).collect()),
            _ => {
                let of_key = self
                    .credential
                    .iter()
                    .filter_map(|credential| credential.known)
                    .flat_map(|key| &key.attributes);
                let of_key: Values = of_key
                    .filter(|(other, _)| other.eq_ignore_ascii_case(name))
                    .map(|(_, value)| Cow::from(&**value))
                    .collect();
                if !of_key.is_empty() {
                    return exact(of_key);
                }
                let captured =
                    self.captures.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
                (
                    sent.map(Cow::from).collect(),
                    captured.map(|(_, value)| Cow::from(&**value)).collect(),
                )
            }
        }
    }
}
