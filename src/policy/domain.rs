//! One domain's policy, compiled for look-up.

use std::{fmt, sync::Arc};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use http::HeaderName;
use itertools::Itertools;

use super::{
    Addresses, Endpoints, HistorySettings, KeyHash, Layer, Meter, Names, Rule, Shadow, attribute,
};
use crate::limit::{Calendar, Millis, Notation, OnStoreFailure};

/// The limits, tiers, tenants and settings that hold for the calls that name one domain.
#[derive(Debug, Default)]
pub struct Domain {
    pub name: Arc<str>,
    /// This is its index among the policy's domains.
    pub number: usize,

    /// The body of each refusal repeats this text.
    pub help: Option<Box<str>>,
    /// These headers tell of each limit that names none of its own.
    pub headers: Vec<HeaderFamily>,
    pub forward_auth: ForwardAuth,
    /// This is None if the domain keeps no usage history.
    pub history: Option<HistorySettings>,
    /// An unknown API key is a client of its own in the default tier, and not anonymous.
    pub unknown_keys_are_clients: bool,
    pub calendar: Calendar,
    pub shadow: Shadow,
    pub on_store_failure: Option<OnStoreFailure>,
    pub endpoints: Endpoints,
    /// These are the entries of `meters`. A meter that only a limit or a price names has none.
    pub meters: Vec<Meter>,
    pub meter_names: Names,
    pub limit_names: Names,
    /// These limits hold for every client, unless its tier or its own limits override them.
    pub limits: Layer,
    /// These limits are counted across clients.
    pub shared: Layer,
    /// This has one rule for each balance, wherever it is written.
    pub balances: Vec<Rule>,
    pub tier_names: Names,
    /// The limits of each tier, in the order of `tier_names`.
    pub tiers: Vec<Layer>,
    pub default_tier: Option<usize>,
    pub anonymous_tier: Option<usize>,
    pub tenants: HashMap<Arc<str>, Tenant>,
    pub keys: HashMap<KeyHash, ApiKey>,
    pub allow: AccessList,
    pub deny: AccessList,
    /// Some limit has `notify`.
    pub has_thresholds: bool,
    /// The values of these attributes are secret, though their names do not suggest it.
    pub secret_attributes: Vec<String>,
}

/// A set of headers that tells the end client of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderFamily {
    XRateLimit,
    /// The fields of draft-ietf-httpapi-ratelimit-headers-11.
    Ietf,
    /// The same fields, with the names that draft 12 gives their parameters.
    Ietf12,
}

impl HeaderFamily {
    pub(super) const ALL: [Self; 3] = [Self::XRateLimit, Self::Ietf, Self::Ietf12];

    /// Gives the family's name in a policy.
    pub fn name(self) -> &'static str {
        match self {
            Self::XRateLimit => "x-ratelimit",
            Self::Ietf => "ietf",
            Self::Ietf12 => "ietf-12",
        }
    }
}

/// What forward auth reads of a request, beside what it always does.
#[derive(Debug, Default, PartialEq)]
pub struct ForwardAuth {
    /// Each attribute's name is in lower case, and comes with the header that holds it.
    pub attributes: Vec<(Box<str>, HeaderName)>,
    /// This header says how many hits a request counts as.
    pub hits: Option<HeaderName>,
    /// Some limit, or the usage history, depends on the request's host.
    pub needs_host: bool,
}

impl ForwardAuth {
    /// Words which headers are read, or gives None if the policy names none.
    pub fn describe(&self) -> Option<String> {
        let attributes = self.attributes.iter().map(|(name, header)| (&**name, header));
        let all = attributes.chain(self.hits.iter().map(|header| ("hits", header)));
        let all = all.map(|(name, header)| format!("`{name}` from the header `{header}`"));
        Some(all.sorted().join(" and ")).filter(|words| !words.is_empty())
    }
}

/// A named client, with the settings and limits that it has of its own.
#[derive(Debug)]
pub struct Tenant {
    pub name: CompactString,
    pub tier: Option<usize>,
    pub calendar: Calendar,
    pub shadow: Option<bool>,
    pub limits: Layer,
}

/// Whose an API key is, and the attributes that it adds to each call.
#[derive(Debug)]
pub struct ApiKey {
    pub tenant: Arc<str>,
    pub attributes: Box<[(Box<str>, Box<str>)]>,
}

/// The `allow` list or the `deny` list.
#[derive(Debug, Default)]
pub struct AccessList {
    pub addresses: Addresses,
    pub tenants: HashSet<Box<str>>,
    pub endpoints: HashSet<usize>,
}

/// Where in the policy a rule is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin<'a> {
    Limits,
    Tier(&'a str),
    Tenant(&'a str),
    Shared,
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limits => f.write_str("limits"),
            Self::Tier(name) => write!(f, "tier {name}"),
            Self::Tenant(name) => write!(f, "tenant {name}"),
            Self::Shared => f.write_str("shared"),
        }
    }
}

impl Domain {
    /// Gives the domain the service's own defaults for the settings that its policy leaves out.
    pub fn with_defaults(mut self, in_shadow: bool, on_store_failure: OnStoreFailure) -> Self {
        self.shadow.on = self.shadow.on.or(in_shadow.then_some(true));
        self.on_store_failure.get_or_insert(on_store_failure);
        self
    }

    /// Says whether the values of an attribute, whose name is in lower case, must not be shown.
    pub fn is_secret(&self, name: &str) -> bool {
        let mut named = self.secret_attributes.iter();
        attribute::is_secret(name) || named.any(|other| other.trim().eq_ignore_ascii_case(name))
    }

    /// Says how the amounts of this meter are written.
    pub fn notation(&self, meter: &str) -> &Notation {
        let declared = self.meters.iter().find(|other| other.name.eq_ignore_ascii_case(meter));
        declared.map_or(Notation::PLAIN, |declared| &declared.notation)
    }

    /// Says whether any of its limits can send a webhook.
    pub fn sends_webhooks(&self) -> bool {
        self.has_thresholds || !self.balances.is_empty()
    }

    /// Gives the longest that any of its limits holds a call.
    pub fn longest_hold(&self) -> Millis {
        let rules = self.rules().flat_map(|(_, rule)| rule.with_value_rules());
        let rules = rules.filter(|rule| !rule.unlimited);
        rules.map(|rule| rule.limit.longest_hold()).max().unwrap_or(0)
    }

    /// Gives the rule of this limit that holds for a tenant or another client in a tier, with where
    /// it is written.
    pub fn rule_for<'a>(
        &'a self,
        tenant: Option<&'a Tenant>,
        tier: Option<usize>,
        limit: &str,
    ) -> Option<(Origin<'a>, &'a Rule)> {
        let number = self.limit_names.find(limit)?;
        let layers = [
            tenant.map(|tenant| (Origin::Tenant(&tenant.name), &tenant.limits)),
            tier.map(|tier| (Origin::Tier(self.tier_names.get(tier)), &self.tiers[tier])),
            Some((Origin::Limits, &self.limits)),
            Some((Origin::Shared, &self.shared)),
        ];
        layers.into_iter().flatten().find_map(|(origin, layer)| Some((origin, layer.get(number)?)))
    }

    /// Gives the rules of all layers, each with where it is written.
    pub fn rules(&self) -> impl Iterator<Item = (Origin<'_>, &Rule)> {
        let tiers = self.tier_names.iter().map(Origin::Tier).zip(&self.tiers);
        let tenants =
            self.tenants.values().map(|tenant| (Origin::Tenant(&tenant.name), &tenant.limits));

        [(Origin::Limits, &self.limits), (Origin::Shared, &self.shared)]
            .into_iter()
            .chain(tiers)
            .chain(tenants)
            .flat_map(|(origin, layer)| layer.rules().iter().map(move |rule| (origin, rule)))
    }
}
