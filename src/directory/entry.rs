//! Holds one record in memory, and combines it with the policy into the tenant that a call meets.

use std::sync::{Arc, OnceLock, atomic::AtomicU32};

use compact_str::CompactString;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Baseline, Client, DirectoryRecord, POOLS, credits::owner_of, is_in_force};
use crate::policy::{Domain, KeyHash, Layer, Tenant};

/// One version of a subject's record.
#[derive(Debug)]
pub struct IndexEntry {
    /// This is a client as it is shown, or `tier:NAME`.
    pub subject: CompactString,
    /// This is the time of the change in milliseconds, or just above the version before it.
    pub version: u64,
    pub record: DirectoryRecord,
    /// The store is known to have had this version since the scan with this number.
    pub(super) stored_since: AtomicU32,
    compiled: Mutex<Option<Arc<CompiledTenant>>>,
}

/// Caches a tenant with rules of its own, which are too slow to work out for each call.
#[derive(Debug)]
struct CompiledTenant {
    /// Each load of a policy makes a new `Arc`, so its address tells the loads apart.
    domain_name: Arc<str>,
    /// The cache is stale from this time on, when the first temporary override ends.
    ends: Option<Timestamp>,
    /// The version of the tenant's credits that its balances are sized by.
    credits_version: Option<u64>,
    tenant: Arc<Tenant>,
}

/// Keeps what a call has found in the directory for as long as the call lasts.
#[derive(Debug, Default)]
pub struct PinnedTenant {
    pub entry: OnceLock<Arc<IndexEntry>>,
    pub tenant: OnceLock<Arc<Tenant>>,
    pub resized_pools: OnceLock<Arc<Tenant>>,
}

impl IndexEntry {
    pub(super) fn new(subject: &str, version: u64, record: DirectoryRecord) -> Self {
        let stored_since = AtomicU32::new(0);
        Self { subject: subject.into(), version, record, stored_since, compiled: Mutex::default() }
    }

    /// Lists its valid keys and its revoked ones.
    pub(super) fn all_keys(&self) -> impl Iterator<Item = &KeyHash> {
        self.record.keys.iter().chain(&self.record.revoked)
    }

    /// Gives the subject, or for a tenant's credits the subject of that tenant.
    pub fn owner(&self) -> &str {
        owner_of(&self.subject)
    }

    /// Gives the tenant's name as the policy writes it.
    pub fn tenant_name(&self) -> &str {
        Client::tenant_named(self.owner())
    }

    /// Gives the tenant with this record's settings and overrides in place of the policy's, and
    /// with balances as large as its `credits`.
    pub fn tenant(
        &self,
        domain: &Domain,
        credits: Option<&Self>,
        tier_of_call: impl FnOnce() -> Option<usize>,
    ) -> Arc<Tenant> {
        let record = &self.record;
        let policy_entry = domain.tenants.get(self.tenant_name()).filter(|_| self.subject != POOLS);
        let tier = record.tier_in(domain, policy_entry).or_else(tier_of_call);
        let has_own_rules = !record.overrides.is_empty() || credits.is_some();
        if !has_own_rules && record.timezone.is_none() && policy_entry.is_none() {
            return Arc::new(self.compile(domain, None, None, tier, Timestamp::MIN));
        }
        let now = Timestamp::now();
        let credits_version = credits.map(|credits| credits.version);
        let mut compiled = self.compiled.lock();
        compiled.take_if(|cached| {
            !Arc::ptr_eq(&cached.domain_name, &domain.name)
                || cached.tenant.tier != tier
                || cached.credits_version != credits_version
                || !is_in_force(cached.ends, now)
        });
        let compiled = compiled.get_or_insert_with(|| {
            let ends = record.overrides.iter().filter_map(|it| it.until);
            Arc::new(CompiledTenant {
                domain_name: Arc::clone(&domain.name),
                ends: ends.filter(|&until| now < until).min(),
                credits_version,
                tenant: Arc::new(self.compile(domain, policy_entry, credits, tier, now)),
            })
        });
        Arc::clone(&compiled.tenant)
    }

    /// Builds the tenant. An override that no longer suits the policy is left out.
    fn compile(
        &self,
        domain: &Domain,
        policy_entry: Option<&Tenant>,
        credits: Option<&Self>,
        tier: Option<usize>,
        now: Timestamp,
    ) -> Tenant {
        let record = &self.record;
        let mut rules =
            policy_entry.map(|tenant| tenant.limits.rules().to_vec()).unwrap_or_default();
        let overrides = record.overrides.iter().filter(|it| is_in_force(it.until, now));
        let baseline = Baseline { domain, policy_entry, tier, is_of_pools: self.subject == POOLS };
        for rule in baseline.apply(overrides).rules {
            rules.retain(|other| other.number != rule.number);
            rules.push(rule);
        }
        if let Some(credits) = credits {
            credits.record.size_balances(baseline, &mut rules);
        }
        Tenant {
            name: self.owner().into(),
            tier,
            calendar: record.calendar(domain, policy_entry),
            shadow: policy_entry.and_then(|tenant| tenant.shadow),
            limits: Layer::new(rules),
        }
    }
}
