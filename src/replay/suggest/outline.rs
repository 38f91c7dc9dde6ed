//! A policy's endpoints, tiers and tenants: all of it but the limits.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
};

use foldhash::fast::FixedState;

use super::endpoints::{self, Endpoint, Sampled};
use crate::{
    directory::rows::Table,
    policy::{
        KeyHash,
        attribute::{API_KEY, ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TENANT, TIER},
        check_name,
    },
    replay::log::Log,
};

pub const ANONYMOUS: &str = "anonymous";
/// For the clients that have a name and no tier.
pub const STANDARD: &str = "standard";
const MAX_TIERS: usize = 32;
const SAMPLED_CALLS: u64 = 50_000;

#[derive(Default)]
pub struct Listed {
    pub tier: Option<String>,
    pub keys: Vec<KeyHash>,
}

pub struct Outline {
    pub domain: String,
    pub endpoints: Vec<Endpoint>,
    /// In lower case.
    pub tiers: BTreeSet<String>,
    pub default_tier: String,
    pub tenants: BTreeMap<String, Listed>,
    /// The log has keys, and nothing says whose they are.
    pub keys_are_clients: bool,
    pub notes: Vec<String>,
}

impl Outline {
    pub fn new(log: &Log, domain: &str, tenants: Option<&Table<'_>>) -> anyhow::Result<Self> {
        let mut listed: BTreeMap<String, Listed> = BTreeMap::new();
        for row in tenants.into_iter().flat_map(Table::rows) {
            let row = row?;
            let tenant = listed.entry(row.tenant).or_default();
            tenant.tier = row.tier.map(|tier| tier.to_lowercase()).or(tenant.tier.take());
            tenant.keys.extend(row.keys);
        }
        let mut tiers: BTreeSet<String> =
            listed.values().filter_map(|it| it.tier.clone()).collect();

        let (mut sample, mut random) = (Vec::new(), fastrand::Rng::with_seed(0));
        let (mut has_bare_keys, mut has_lost_tiers) = (false, false);
        log.each_chunk("surveying", |chunk| {
            for (_, call) in &chunk.calls {
                let first = |name| call.attributes.values(name).next();
                let (tenant, key) = (first(TENANT), first(API_KEY));
                has_bare_keys |= tenant.is_none() && key.is_some();
                if let Some(tier) = first(TIER).filter(|tier| !tiers.contains(*tier)) {
                    let tier = tier.to_lowercase();
                    if tenant.is_some() && tiers.len() < MAX_TIERS && check_name(&tier).is_ok() {
                        tiers.insert(tier);
                    } else {
                        has_lost_tiers |= !tiers.contains(&tier) && tenant.or(key).is_some();
                    }
                }
                if random.u64(..log.calls) < SAMPLED_CALLS {
                    let client = tenant.or(key).or(first(REMOTE_ADDRESS));
                    let client = FixedState::default().hash_one(client);
                    let by_path =
                        first(PATH).map(|it| Sampled::new(client, first(METHOD), it, key));
                    let by_name = || first(ENDPOINT).map(|it| Sampled::named(client, it, key));
                    sample.extend(by_path.or_else(by_name));
                }
            }
            Ok(())
        })?;
        // Until the clients are known. Those that stay empty are dropped.
        tiers.extend([ANONYMOUS, STANDARD].map(String::from));
        let lost_tiers = format!(
            "The tiers of some calls were ignored. A call's tier counts only beside a tenant, and \
             at most {MAX_TIERS} tiers are told apart; to give keys their tiers, use --tenants."
        );
        Ok(Self {
            domain: domain.to_owned(),
            endpoints: endpoints::find(&sample),
            tiers,
            default_tier: STANDARD.to_owned(),
            keys_are_clients: has_bare_keys && listed.values().all(|it| it.keys.is_empty()),
            tenants: listed,
            notes: has_lost_tiers.then_some(lost_tiers).into_iter().collect(),
        })
    }
}
