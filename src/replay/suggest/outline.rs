//! Finds a policy's endpoints, tiers and tenants in a log: all of the policy but its limits.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
};

use foldhash::fast::FixedState;

use super::endpoints::{self, FoundEndpoint, SampledCall};
use crate::{
    directory::rows::TenantFile,
    policy::{
        KeyHash,
        attribute::{API_KEY, ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TENANT, TIER},
        check_name,
    },
    replay::log::Log,
};

pub const ANONYMOUS: &str = "anonymous";
/// This is the tier of the clients that have a name and no tier.
pub const STANDARD: &str = "standard";
const MAX_TIERS: usize = 32;
const SAMPLED_CALLS: u64 = 50_000;

/// A tenant of the `--tenants` file.
#[derive(Default)]
pub struct ListedTenant {
    pub tier: Option<String>,
    pub keys: Vec<KeyHash>,
}

/// A policy without its limits.
pub struct PolicyOutline {
    pub domain: String,
    pub endpoints: Vec<FoundEndpoint>,
    /// The names of the tiers, in lower case.
    pub tiers: BTreeSet<String>,
    pub default_tier: String,
    pub tenants: BTreeMap<String, ListedTenant>,
    /// This is true if the log has keys, and nothing says whose they are.
    pub keys_are_clients: bool,
    pub notes: Vec<String>,
}

impl PolicyOutline {
    pub fn new(log: &Log, domain: &str, tenants: Option<&TenantFile<'_>>) -> anyhow::Result<Self> {
        let mut listed: BTreeMap<String, ListedTenant> = BTreeMap::new();
        for row in tenants.into_iter().flat_map(TenantFile::rows) {
            let row = row?;
            let tenant = listed.entry(row.tenant).or_default();
            tenant.tier = row.tier.map(|tier| tier.to_lowercase()).or(tenant.tier.take());
            tenant.keys.extend(row.keys);
        }
        let mut tiers: BTreeSet<String> =
            listed.values().filter_map(|tenant| tenant.tier.clone()).collect();

        let mut sample = Vec::new();
        let mut random = fastrand::Rng::with_seed(0);
        let mut has_bare_keys = false;
        let mut has_ignored_tiers = false;
        log.each_chunk("surveying", |chunk| {
            for (_, call) in &chunk.calls {
                let first = |name| call.attributes.values(name).next();
                let [tenant, key] = [TENANT, API_KEY].map(first);
                has_bare_keys |= tenant.is_none() && key.is_some();
                if let Some(tier) = first(TIER).filter(|tier| !tiers.contains(*tier)) {
                    let tier = tier.to_lowercase();
                    if tenant.is_some() && tiers.len() < MAX_TIERS && check_name(&tier).is_ok() {
                        tiers.insert(tier);
                    } else {
                        has_ignored_tiers |= !tiers.contains(&tier) && tenant.or(key).is_some();
                    }
                }
                if random.u64(..log.calls) < SAMPLED_CALLS {
                    let client = tenant.or(key).or(first(REMOTE_ADDRESS));
                    let client = FixedState::default().hash_one(client);
                    let by_path =
                        first(PATH).map(|path| SampledCall::new(client, first(METHOD), path, key));
                    let by_name =
                        || first(ENDPOINT).map(|name| SampledCall::named(client, name, key));
                    sample.extend(by_path.or_else(by_name));
                }
            }
            Ok(())
        })?;
        // These two are dropped later if they turn out to have no client.
        tiers.extend([ANONYMOUS, STANDARD].map(String::from));
        let ignored_tiers = format!(
            "The tiers of some calls were ignored. A call's tier counts only beside a tenant, and \
             at most {MAX_TIERS} tiers are told apart; to give keys their tiers, use --tenants."
        );
        Ok(Self {
            domain: domain.to_owned(),
            endpoints: endpoints::find(&sample),
            tiers,
            default_tier: STANDARD.to_owned(),
            keys_are_clients: has_bare_keys && listed.values().all(|tenant| tenant.keys.is_empty()),
            tenants: listed,
            notes: has_ignored_tiers.then_some(ignored_tiers).into_iter().collect(),
        })
    }
}
