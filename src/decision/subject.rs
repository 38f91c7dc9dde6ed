//! A call as the policy sees it: its client, tier, endpoints and attributes.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Attributes, credential::Credential};
use crate::directory::{BlockEnd, Book, Client, Held, Network, parse_address};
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
    Blocked(BlockEnd),
    Conflicting,
    Exempt,
    Counted,
}

impl Standing {
    pub fn sentence(&self) -> Option<&'static str> {
        Some(match self {
            Self::Denied => "The call is on the `deny` list, so it is always refused.",
            Self::Conflicting => {
                "The call names two different tenants or API keys, so it is always refused."
            }
            Self::Exempt => "The call is on the `allow` list, so it is never limited.",
            Self::Blocked(_) | Self::Counted => return None,
        })
    }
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
    book: Option<Arc<Book>>,
    attributes: &'a Attributes<'a>,
    addresses: SmallVec<[IpAddr; 1]>,
    credential: Option<Credential<'a>>,
    /// The values of `{name}` segments.
    captures: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Subject<'a> {
    /// The attributes name the client, unless it is `given`. Without a `directory`, the policy alone
    /// counts.
    pub fn new(
        domain: &'a Domain,
        attributes: &'a Attributes<'a>,
        given: Option<Client<'a>>,
        directory: Option<(Arc<Book>, &'a Held)>,
    ) -> Self {
        let (book, held) = directory.unzip();
        let mut subject = Self {
            domain,
            client: Client::Anonymous,
            tier: None,
            tenant: None,
            endpoints: SmallVec::new(),
            conflicting: false,
            book,
            attributes,
            addresses: attributes.values(REMOTE_ADDRESS).filter_map(parse_address).collect(),
            credential: None,
            captures: Vec::new(),
        };
        subject.identify(held);
        match given {
            Some(Client::Address(network)) => {
                subject.addresses.push(network.into());
                subject.client = Client::Address(network);
            }
            given => subject.client = given.unwrap_or(subject.client),
        }
        subject.find_tier(held);
        subject.find_endpoints();
        subject
    }

    fn identify(&mut self, held: Option<&'a Held>) {
        let Self { domain, attributes, .. } = *self;
        let book = self.book.as_deref();
        let mut vouched = attributes.values(TENANT).dedup();
        let credentials =
            attributes.values(API_KEY).map(|value| Credential::find(domain, book, value));
        let mut credentials: SmallVec<[Credential; 1]> =
            credentials.dedup_by(|one, other| one.key == other.key).collect();
        if attributes.has_foreign_keys {
            match credentials.iter().any(Credential::is_ours) {
                true => credentials.retain(|credential| credential.is_ours()),
                false => credentials.truncate(1),
            }
        }
        let (vouched_for, has_rivals) = (vouched.next(), credentials.len() > 1);
        let conflicting = vouched.next().is_some() || has_rivals;
        let mut credential = credentials.into_iter().next();

        let listed =
            credential.as_mut().and_then(|it| it.listed.take()).filter(|_| vouched_for.is_none());
        let listed =
            listed.zip(held).map(|(entry, held)| held.entry.get_or_init(|| entry).tenant_name());
        let owner = credential.as_ref().and_then(|it| it.known).map(|key| &*key.tenant);
        let name = vouched_for.or(listed).or(owner);
        let unknown_key = credential.as_ref().filter(|_| domain.unknown_keys_are_clients);
        self.client = match (name, unknown_key, self.addresses.first()) {
            (Some(name), ..) => Client::Tenant(name),
            (_, Some(credential), _) => Client::of_key(KeyHash::of(credential.key.as_bytes())),
            (.., Some(&address)) => Client::Address(address.into()),
            _ => Client::Anonymous,
        };
        self.conflicting = conflicting;
        // Another tenant's key lends this one no attributes.
        self.credential =
            credential.map(|it| Credential { known: it.known.filter(|_| owner == name), ..it });
    }

    fn find_tier(&mut self, held: Option<&'a Held>) {
        let Self { domain, attributes, .. } = *self;
        let of_call = || {
            attributes
                .values(TIER)
                .find_map(|tier| domain.tier_names.find(tier))
                .or(domain.default_tier)
        };
        self.tier = match self.client {
            Client::Tenant(name) => {
                let listed = self.book.as_ref().zip(held).and_then(|(book, held)| {
                    let entry = held.entry.get().cloned().or_else(|| book.of_tenant(name))?;
                    Some(&**held.tenant.get_or_init(|| entry.tenant(domain, of_call)))
                });
                self.tenant = listed.or_else(|| domain.tenants.get(name));
                self.tenant.map_or_else(of_call, |tenant| tenant.tier)
            }
            Client::Key(_) => domain.default_tier,
            Client::Address(_) | Client::Anonymous => domain.anonymous_tier,
        };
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

    pub fn endpoint_names(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.endpoints.iter().map(|&endpoint| &**self.domain.endpoints.names.get(endpoint))
    }

    pub fn standing(&self) -> Standing {
        if self.is_denied() {
            Standing::Denied
        } else if let Some(end) = self.block() {
            Standing::Blocked(end)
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

    /// `allow` spares a call the block of a tier, but not that of its own client.
    fn block(&self) -> Option<BlockEnd> {
        let book = self.book.as_ref().filter(|book| book.has_blocks())?;
        book.block(
            self.client,
            &self.addresses,
            self.tier_name().filter(|_| !self.is_exempt()),
            self.endpoint_names(),
        )
    }

    fn is_denied(&self) -> bool {
        let deny = &self.domain.deny;
        self.is_tenant_in(deny)
            || self.is_endpoint_in(deny)
            || self.addresses.iter().any(|&address| deny.addresses.contains(address))
    }

    /// One allowed address among others is not enough, since it could be the forged one. Nor is
    /// a path like `/search/../health`, which the app may not take for the allowed endpoint.
    fn is_exempt(&self) -> bool {
        let allow = &self.domain.allow;
        self.is_tenant_in(allow)
            || self.is_endpoint_in(allow) && self.attributes.values(PATH).all(RequestPath::is_plain)
            || !self.addresses.is_empty()
                && self.addresses.iter().all(|&address| allow.addresses.contains(address))
    }

    fn is_tenant_in(&self, list: &AccessList) -> bool {
        matches!(self.client, Client::Tenant(name) if list.tenants.contains(name))
    }

    fn is_endpoint_in(&self, list: &AccessList) -> bool {
        self.endpoints.iter().any(|endpoint| list.endpoints.contains(endpoint))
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
