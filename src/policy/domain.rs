//! One domain's policy, compiled for look-up.

use std::{fmt, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Addresses, Endpoints, Layer, Names, Rule, Shadow};
use crate::limit::{Calendar, Millis, OnStoreFailure};

#[derive(Debug, Default)]
pub struct Domain {
    pub name: Arc<str>,
    /// Its place in the policy.
    pub number: usize,

    pub help: Option<Box<str>>,
    pub headers: Vec<HeaderFamily>,
    /// An unknown API key is a client of its own in the default tier, and not anonymous.
    pub unknown_keys_are_clients: bool,
    pub calendar: Calendar,
    pub shadow: Shadow,
    pub on_store_failure: Option<OnStoreFailure>,
    pub endpoints: Endpoints,
    pub meter_names: Names,
    pub limit_names: Names,
    pub limits: Layer,
    pub shared: Layer,
    pub tier_names: Names,
    pub tiers: Vec<Layer>,
    pub default_tier: Option<usize>,
    pub anonymous_tier: Option<usize>,
    pub tenants: HashMap<Arc<str>, Tenant>,
    pub keys: HashMap<KeyHash, ApiKey>,
    pub allow: AccessList,
    pub deny: AccessList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderFamily {
    XRateLimit,
    Ietf,
}

#[derive(Debug)]
pub struct Tenant {
    pub name: Arc<str>,
    pub tier: Option<usize>,
    pub calendar: Calendar,
    pub shadow: Option<bool>,
    pub limits: Layer,
}

#[derive(Debug)]
pub struct ApiKey {
    pub tenant: Arc<str>,
    pub attributes: Box<[(Box<str>, Box<str>)]>,
}

/// API keys are held only as their SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyHash(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }

    pub fn start(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|place| self.0[place]))
    }

    /// Enough to tell keys apart in a label.
    pub fn short(self) -> String {
        hex::encode(&self.0[..6])
    }
}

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

    /// The longest that any of its limits holds a call.
    pub fn longest_hold(&self) -> Millis {
        let rules = self.rules().map(|(_, rule)| rule).filter(|rule| !rule.unlimited);
        rules.map(|rule| rule.limit.longest_hold()).max().unwrap_or(0)
    }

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
