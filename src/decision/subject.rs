//! A call as the policy sees it: its client, tier, endpoints and attributes.

mod values;

use std::{borrow::Cow, cell::Cell, net::IpAddr};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Attributes, credential::Credential};
use crate::{
    directory::{BlockEnd, Client, IndexHandle, PinnedTenant, parse_address},
    limit::Calendar,
    policy::{
        AccessList, Domain, KeyHash, Layer, RequestPath, Rule, Tenant,
        attribute::{
            API_KEY, CORS_PREFLIGHT, ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TENANT, TIER,
        },
    },
};

/// Whether limits get a say in a call.
pub enum Standing {
    /// The policy's `deny` list has the call.
    Denied,
    /// The directory has a block on the call.
    Blocked(BlockEnd),
    /// The call names two different tenants.
    Conflicting,
    /// The policy's `allow` list has the call.
    Exempt,
    /// The limits decide.
    Counted,
}

impl Standing {
    /// Words a standing that the policy alone gives, and that settles the call.
    pub fn sentence(&self) -> Option<&'static str> {
        Some(match self {
            Self::Denied => "The call is on the `deny` list, so it is always refused.",
            Self::Conflicting => "The call names two different tenants, so it is always refused.",
            Self::Exempt => "The call is on the `allow` list, so it is never limited.",
            Self::Blocked(_) | Self::Counted => return None,
        })
    }
}

/// A call whose client, tier and endpoints have been found.
pub struct Subject<'a> {
    pub domain: &'a Domain,
    pub client: Client<'a>,
    pub tier: Option<usize>,
    pub tenant: Option<&'a Tenant>,
    /// These shared limits have overrides, and take the place of the policy's.
    pub resized_pools: Option<&'a Layer>,
    /// The numbers of the call's endpoints, in the order that the policy declares them.
    pub endpoints: SmallVec<[usize; 4]>,
    /// Those of the `endpoints` that only some servers would take the path for.
    doubtful_endpoints: Vec<usize>,
    /// The call names two tenants, by their names or by their keys.
    conflicting: bool,
    index: Option<IndexHandle>,
    pub attributes: &'a Attributes<'a>,
    addresses: SmallVec<[IpAddr; 1]>,
    credential: Option<Credential<'a>>,
    /// The values of `{name}` segments.
    captures: Vec<(&'a str, Cow<'a, str>)>,
    pub flaws: Flaws,
}

/// What working out a call's tier and endpoints has found amiss.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flaws {
    pub has_unknown_endpoint: bool,
    pub has_unknown_tier: bool,
    /// An endpoint that the call's path fits, but only with a method, which the call lacks.
    pub endpoint_without_method: Option<usize>,
}

impl<'a> Subject<'a> {
    /// The attributes name the client, unless it is `given`. Without a `directory`, the policy
    /// alone counts.
    pub fn new(
        domain: &'a Domain,
        attributes: &'a Attributes<'a>,
        given: Option<Client<'a>>,
        directory: Option<(IndexHandle, &'a PinnedTenant)>,
    ) -> Self {
        Self::find(domain, attributes, given, directory, false)
    }

    /// Makes the subject that the call would have if no key had been revoked.
    pub fn with_revoked_keys(
        domain: &'a Domain,
        attributes: &'a Attributes<'a>,
        directory: (IndexHandle, &'a PinnedTenant),
    ) -> Self {
        Self::find(domain, attributes, None, Some(directory), true)
    }

    fn find(
        domain: &'a Domain,
        attributes: &'a Attributes<'a>,
        given: Option<Client<'a>>,
        directory: Option<(IndexHandle, &'a PinnedTenant)>,
        with_revoked_keys: bool,
    ) -> Self {
        let (index, pinned) = directory.unzip();
        let resized_pools =
            index.as_ref().and_then(|index| index.resized_pools(domain)).zip(pinned);
        let resized_pools =
            resized_pools.map(|(pools, pinned)| &pinned.resized_pools.get_or_init(|| pools).limits);
        let mut subject = Self {
            resized_pools,
            domain,
            client: Client::Anonymous,
            tier: None,
            tenant: None,
            endpoints: SmallVec::new(),
            doubtful_endpoints: Vec::new(),
            conflicting: false,
            index,
            attributes,
            addresses: attributes.values(REMOTE_ADDRESS).filter_map(parse_address).collect(),
            credential: None,
            captures: Vec::new(),
            flaws: Flaws::default(),
        };
        subject.identify(pinned, with_revoked_keys);
        match given {
            Some(Client::Address(network)) => {
                subject.addresses.push(network.into());
                subject.client = Client::Address(network);
            }
            given => subject.client = given.unwrap_or(subject.client),
        }
        subject.find_tier(pinned);
        subject.find_endpoints();
        subject
    }

    /// Finds the client: a tenant by its name or its key, or else an unknown key or an address.
    fn identify(&mut self, pinned: Option<&'a PinnedTenant>, with_revoked_keys: bool) {
        let Self { domain, attributes, .. } = *self;
        let index = self.index.as_deref();
        let mut vouched = attributes.values(TENANT).dedup();
        let vouched_for = vouched.next();
        let mut conflicting = vouched.next().is_some();
        // Beside an API key, `Authorization` often holds a user's own token. So the first key that
        // a tenant has counts, or else the first of all.
        let mut credential: Option<Credential> = None;
        for value in attributes.values(API_KEY) {
            let other = Credential::find(domain, index, value, with_revoked_keys);
            match (credential.as_ref().map(Credential::owner), other.owner()) {
                (None, _) | (Some(None), Some(_)) => credential = Some(other),
                (Some(Some(first)), Some(second)) => conflicting |= first != second,
                (Some(_), None) => {}
            }
        }

        if let Some(credential) = credential.as_mut().filter(|it| it.attributes.is_some())
            && vouched_for.is_some_and(|name| credential.owner() != Some(name))
        {
            credential.attributes = None;
        }
        let listed = credential
            .as_mut()
            .and_then(|credential| credential.listed.take())
            .filter(|_| vouched_for.is_none());
        let listed = listed
            .zip(pinned)
            .map(|(entry, pinned)| pinned.entry.get_or_init(|| entry).tenant_name());
        let owner =
            credential.as_ref().and_then(|credential| credential.known).map(|key| &*key.tenant);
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
        self.credential = credential.map(|credential| Credential {
            known: credential.known.filter(|_| owner == name),
            ..credential
        });
    }

    fn find_tier(&mut self, pinned: Option<&'a PinnedTenant>) {
        let Self { domain, attributes, .. } = *self;
        let has_unknown_tier = Cell::new(false);
        let of_call = || {
            let brought = attributes.values(TIER).find_map(|name| {
                let tier = domain.tier_names.find(name);
                has_unknown_tier.set(tier.is_none());
                tier
            });
            brought.or(domain.default_tier)
        };
        self.tier = match self.client {
            Client::Tenant(name) => {
                let listed = self.index.as_ref().zip(pinned).and_then(|(index, pinned)| {
                    let has_balances = !domain.balances.is_empty();
                    let credits = has_balances.then(|| index.credits_of(name)).flatten();
                    let entry = pinned.entry.get().cloned().or_else(|| index.of_tenant(name));
                    // The record of its credits has no settings, so it can stand for a missing one.
                    let entry = entry.or_else(|| credits.clone())?;
                    let tenant = || entry.tenant(domain, credits.as_deref(), of_call);
                    Some(&**pinned.tenant.get_or_init(tenant))
                });
                self.tenant = listed.or_else(|| domain.tenants.get(name));
                self.tenant.map_or_else(of_call, |tenant| tenant.tier)
            }
            Client::Key(_) => domain.default_tier,
            Client::Address(_) | Client::Anonymous => domain.anonymous_tier,
            Client::Network(_) => None,
        };
        self.flaws.has_unknown_tier = has_unknown_tier.get();
    }

    fn find_endpoints(&mut self) {
        let Self { domain, attributes, .. } = *self;
        for name in attributes.values(ENDPOINT) {
            match domain.endpoints.names.find(name) {
                Some(endpoint) => self.endpoints.push(endpoint),
                None => self.flaws.has_unknown_endpoint = true,
            }
        }
        for path in attributes.values(PATH).dedup() {
            let found = domain.endpoints.find(attributes.values(METHOD), path);
            self.endpoints.extend(found.endpoints);
            self.doubtful_endpoints.extend(found.doubtful);
            self.captures.extend(found.captures);
            self.flaws.endpoint_without_method = found.without_method;
        }
        self.endpoints.sort_unstable();
        self.endpoints.dedup();
    }

    /// Says whether the call has an API key, and yet is no tenant's.
    pub fn has_key_of_nobody(&self) -> bool {
        self.credential.is_some() && !matches!(self.client, Client::Tenant(_))
    }

    pub fn tier_name(&self) -> Option<&'a str> {
        self.tier.map(|tier| &**self.domain.tier_names.get(tier))
    }

    /// A tenant's own calendar serves for its own quotas, and the policy's for shared ones.
    pub fn calendar(&self, rule: &Rule) -> &'a Calendar {
        if rule.shared { &self.domain.calendar } else { self.own_calendar() }
    }

    /// Gives the tenant's calendar, or the policy's for any other client.
    pub fn own_calendar(&self) -> &'a Calendar {
        self.tenant.map_or(&self.domain.calendar, |tenant| &tenant.calendar)
    }

    pub fn endpoint_names(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.endpoints.iter().map(|&endpoint| &**self.domain.endpoints.names.get(endpoint))
    }

    pub fn standing(&self) -> Standing {
        if self.is_denied() {
            Standing::Denied
        } else if let Some(end) = self.block() {
            Standing::Blocked(end)
        } else if self.conflicting && !self.is_in_shadow(None) {
            Standing::Conflicting
        } else if self.is_exempt() {
            Standing::Exempt
        } else {
            Standing::Counted
        }
    }

    /// Whether the call would be refused for naming two tenants, were the policy not in shadow. It
    /// counts for the first of them meanwhile, so that limits that are enforced still hold.
    pub fn conflicts_in_shadow(&self) -> bool {
        self.conflicting && self.is_in_shadow(None)
    }

    /// Whether a browser is asking for leave to send a request. It sends no credentials then.
    pub fn is_preflight(&self) -> bool {
        let has = |name| self.attributes.values(name).next().is_some();
        has(CORS_PREFLIGHT)
            && !has(API_KEY)
            && !has(TENANT)
            && has(METHOD)
            && self.attributes.values(METHOD).all(|method| method.eq_ignore_ascii_case("OPTIONS"))
    }

    /// Whether this rule's refusals, or with None the policy's own, are only reported.
    pub fn is_in_shadow(&self, rule: Option<&Rule>) -> bool {
        let name = if let Client::Tenant(name) = self.client { Some(name) } else { None };
        let of_tenant = self.tenant.and_then(|tenant| tenant.shadow);
        let of_rule = rule.and_then(|rule| rule.options.shadow.covers(name));
        of_tenant == Some(true)
            || of_rule.or(of_tenant).or(self.domain.shadow.covers(name)) == Some(true)
    }

    /// Says until when the call is blocked, if it is. `allow` spares a call the block of a tier,
    /// but not that of its own client.
    fn block(&self) -> Option<BlockEnd> {
        let index = self.index.as_ref().filter(|index| index.has_blocks())?;
        index.block(
            self.client,
            &self.addresses,
            self.tier_name().filter(|_| !self.is_exempt()),
            self.endpoint_names(),
        )
    }

    fn is_denied(&self) -> bool {
        let deny = &self.domain.deny;
        self.is_client_in(deny)
            || self.endpoints.iter().any(|endpoint| deny.endpoints.contains(endpoint))
            || self.addresses.iter().any(|&address| deny.addresses.contains(address))
    }

    /// Says whether the `allow` list has the call. One allowed address among others is not enough,
    /// since it could be the forged one.
    fn is_exempt(&self) -> bool {
        let allow = &self.domain.allow;
        self.is_client_in(allow)
            || self.is_certainly_at(|endpoint| allow.endpoints.contains(&endpoint))
            || !self.addresses.is_empty()
                && self.addresses.iter().all(|&address| allow.addresses.contains(address))
    }

    fn is_client_in(&self, list: &AccessList) -> bool {
        match self.client {
            Client::Tenant(name) => list.tenants.contains(name),
            Client::Network(network) => list.addresses.covers(network),
            _ => false,
        }
    }

    /// Whether every server would take the call for an endpoint that passes the test. Only then may
    /// it be spared a limit, since an app may well route `/search/../health` to its search.
    pub fn is_certainly_at(&self, test: impl Fn(usize) -> bool) -> bool {
        self.endpoints
            .iter()
            .any(|&endpoint| test(endpoint) && !self.doubtful_endpoints.contains(&endpoint))
            && self.attributes.values(PATH).all(RequestPath::is_plain)
    }
}
