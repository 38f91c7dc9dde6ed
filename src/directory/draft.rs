//! The changes that can be made to the directory, each checked against the policy.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Baseline, Block, ChangeError, Client, Override, Record, TenantIndex};
use crate::policy::{Domain, KeyHash, Mistake, Names, check_name, parse_zone};

/// For each tenant.
pub(super) const MAX_KEYS: usize = 10_000;

/// The tier of each tenant's latest call, by subject, as far as it is known.
pub type CallTiers = HashMap<String, usize>;

/// The outer None leaves a setting as it is, and the inner gives it back to the policy.
#[derive(Default)]
pub struct Settings<'a> {
    pub tier: Option<Option<&'a str>>,
    pub timezone: Option<Option<&'a str>>,
    pub cycle_day: Option<Option<i8>>,
}

/// Which of a subject's blocks end.
#[derive(Clone, Copy)]
pub enum Unblock<'a> {
    All,
    /// The block of this endpoint, or with None the one block that covers all endpoints.
    On(Option<&'a str>),
}

/// Records as they would be after some changes.
pub struct Draft<'a> {
    domain: &'a Domain,
    index: &'a TenantIndex,
    call_tiers: &'a CallTiers,
    pub now: Timestamp,
    pub(super) records: BTreeMap<String, Record>,
    /// By the subject that each was given to.
    new_keys: HashMap<KeyHash, String>,
}

fn known<'a>(what: &str, name: &str, names: &'a Names) -> Result<&'a str, Mistake> {
    let number =
        names.find(name.trim()).ok_or_else(|| Mistake::unknown(what, name, names.iter()))?;
    Ok(names.get(number))
}

pub(super) fn too_many_keys() -> Mistake {
    Mistake::new(format!("a tenant may have {MAX_KEYS} keys"), "revoke some")
}

fn subject_of(tenant: &str) -> Result<String, Mistake> {
    check_name(tenant).map(|name| Client::Tenant(name).to_string())
}

/// What the policy gave a tenant when its stored overrides were made, as far as can be told. A tier
/// that the policy has lost tells nothing, and neither does the one that stands in for it.
fn baseline_so_far<'a>(
    domain: &'a Domain,
    tenant: &str,
    record: &Record,
    call_tier: Option<usize>,
) -> Baseline<'a> {
    let baseline = Baseline::of(domain, tenant, record).or_tier(call_tier);
    let is_lost = record.tier.as_ref().is_some_and(|tier| domain.tier_names.find(tier).is_none());
    Baseline { tier: baseline.tier.filter(|_| !is_lost), ..baseline }
}

impl<'a> Draft<'a> {
    pub fn new(domain: &'a Domain, index: &'a TenantIndex, call_tiers: &'a CallTiers) -> Self {
        Self {
            domain,
            index,
            call_tiers,
            now: Timestamp::now(),
            records: BTreeMap::new(),
            new_keys: HashMap::default(),
        }
    }

    fn record(&mut self, subject: String) -> &mut Record {
        let stored = |subject: &String| self.index.get(subject).map(|it| it.record.as_of(self.now));
        self.records
            .entry(subject)
            .or_insert_with_key(|subject| stored(subject).unwrap_or_default())
    }

    pub fn set_tenant(&mut self, tenant: &str, settings: &Settings<'_>) -> Result<(), Mistake> {
        let domain = self.domain;
        let subject = subject_of(tenant)?;
        let call_tier = self.call_tiers.get(&subject).copied();
        let record = self.record(subject);
        record.listed = true;
        if let Some(tier) = settings.tier {
            let tier = tier.map(|it| known("tier", it, &domain.tier_names)).transpose()?;
            if tier != record.tier.as_deref() {
                let old = Baseline::of(domain, tenant, record);
                record.infer_directions(baseline_so_far(domain, tenant, record, call_tier));
                record.tier = tier.map(Into::into);
                let new = Baseline::of(domain, tenant, record);
                if new.tier != old.tier {
                    record.end_outgrown_overrides(new);
                }
            }
        }
        if let Some(zone) = settings.timezone {
            let zone = zone.map(|zone| parse_zone(zone.trim())).transpose()?;
            record.timezone = zone.map(|zone| zone.iana_name().unwrap_or("UTC").into());
        }
        record.cycle_day = settings.cycle_day.unwrap_or(record.cycle_day);
        Ok(())
    }

    /// As `set_tenant`, for one that must be new.
    pub fn add_tenant(&mut self, tenant: &str, settings: &Settings<'_>) -> Result<(), ChangeError> {
        if self.domain.tenants.contains_key(tenant) || self.record(subject_of(tenant)?).listed {
            return Err(ChangeError::Exists(format!("tenant `{tenant}` exists already")));
        }
        Ok(self.set_tenant(tenant, settings)?)
    }

    pub fn remove_tenant(&mut self, tenant: &str) -> Result<(), ChangeError> {
        let is_in_policy = self.domain.tenants.contains_key(tenant);
        let record = self.record(subject_of(tenant)?);
        let left = record.without_tenant();
        if std::mem::replace(record, left) != *record {
            return Ok(());
        }
        Err(ChangeError::NotFound(match is_in_policy {
            true => format!("`{tenant}` is only in the policy; remove it there"),
            false => format!("the directory has no tenant `{tenant}`"),
        }))
    }

    /// The subject whose key it is or was in the directory, or else in the policy.
    fn holder(&self, key: KeyHash) -> Option<String> {
        let stored = || self.index.owner(self.domain, key).map(|owner| owner.subject);
        self.new_keys.get(&key).cloned().or_else(stored)
    }

    /// Whether the key is revoked in the store, or by this tenant in the draft.
    pub(super) fn is_revoked(&mut self, tenant: &str, key: KeyHash) -> Result<bool, Mistake> {
        let in_store = self.index.owner(self.domain, key).is_some_and(|owner| owner.has_revoked);
        Ok(in_store || self.record(subject_of(tenant)?).revoked.contains(&key))
    }

    fn holder_in_policy(&self, key: KeyHash) -> Option<String> {
        self.domain.keys.get(&key).map(|key| Client::Tenant(&key.tenant).to_string())
    }

    pub fn add_key(&mut self, tenant: &str, key: KeyHash) -> Result<(), Mistake> {
        let subject = subject_of(tenant)?;
        if let Some(other) = self.holder(key).filter(|holder| *holder != subject) {
            let cause = format!("this key is already one of tenant `{other}`'s");
            let is_in_policy = self.holder_in_policy(key).is_some_and(|it| it != subject);
            let record = self.record(other);
            if is_in_policy || record.keys.contains(&key) {
                return Err(Mistake::new(cause, "take it from that tenant first"));
            }
            record.revoked.retain(|&other| other != key);
        }
        self.new_keys.insert(key, subject.clone());
        let record = self.record(subject);
        record.listed = true;
        record.revoked.retain(|&other| other != key);
        if !record.keys.contains(&key) {
            record.keys.push(key);
        }
        if record.keys.len() > MAX_KEYS {
            return Err(too_many_keys());
        }
        Ok(())
    }

    /// The key is remembered as revoked, so that an import cannot bring it back unnoticed.
    pub fn revoke_key(&mut self, key: KeyHash) -> Result<(), ChangeError> {
        let holder =
            self.holder(key).ok_or(ChangeError::NotFound("no tenant has this key".into()))?;
        self.record(holder.clone()).keys.retain(|&other| other != key);
        self.remember_revoked(self.holder_in_policy(key).unwrap_or(holder), key);
        Ok(())
    }

    /// Revokes a key for this tenant, even one that nobody has. Another tenant's key is left alone.
    pub(super) fn revoke_key_of(&mut self, tenant: &str, key: KeyHash) -> Result<(), Mistake> {
        let subject = subject_of(tenant)?;
        if self.holder(key).is_none_or(|holder| holder == subject) {
            self.record(subject.clone()).keys.retain(|&other| other != key);
            self.remember_revoked(subject, key);
        }
        Ok(())
    }

    fn remember_revoked(&mut self, subject: String, key: KeyHash) {
        // A key that the policy lists would count again if it were forgotten.
        let is_needed = self.domain.keys.contains_key(&key);
        let revoked = &mut self.record(subject).revoked;
        if !revoked.contains(&key) && (is_needed || revoked.len() < MAX_KEYS) {
            revoked.push(key);
            revoked.sort_unstable_by_key(|key| key.0);
        }
    }

    /// With no reason of its own, one that is in force already keeps the reason that it has.
    pub fn set_override(&mut self, tenant: &str, mut new: Override) -> Result<(), Mistake> {
        let domain = self.domain;
        new.limit = known("limit", &new.limit, &domain.limit_names)?.to_owned();
        let subject = subject_of(tenant)?;
        let call_tier = self.call_tiers.get(&subject).copied();
        let record = self.record(subject);
        let baseline = Baseline::of(domain, tenant, record);
        // The tier of the latest call may lack a limit that other calls of the tenant meet.
        let mut baselines = [baseline.or_tier(call_tier), baseline].into_iter();
        if let Some(baseline) = baselines.find(|it| it.rule(&new.limit).is_ok()) {
            return record.add_override(baseline, new);
        }
        let number = domain.limit_names.find(&new.limit).unwrap_or_default();
        Err(match domain.shared.get(number) {
            Some(_) => Mistake::new(
                format!("`{}` is a shared limit", new.limit),
                "change it in the policy",
            ),
            None => Mistake::new(
                format!("tenant `{tenant}` has no limit `{}` to override", new.limit),
                "choose one of its tier's limits, or change its tier",
            ),
        })
    }

    /// Sets a lasting override from a file. One that the store has already keeps its direction and
    /// stays in any tier, so an export with an edited tier makes no cap of a raise, however often
    /// it is imported.
    pub(super) fn import_override(&mut self, tenant: &str, new: Override) -> Result<(), Mistake> {
        let (domain, limit, subject) = (self.domain, new.limit.clone(), subject_of(tenant)?);
        self.set_override(tenant, new)?;
        let Some(entry) = self.index.get(&subject) else { return Ok(()) };
        let call_tier = self.call_tiers.get(&subject).copied();
        let (mut stored, record) = (entry.record.clone(), self.record(subject));
        if stored.tier != record.tier {
            stored.infer_directions(baseline_so_far(domain, tenant, &stored, call_tier));
        }
        let is_lasting = |it: &Override| it.until.is_none() && it.is_of(domain, &limit);
        if let Some(old) = stored.overrides.iter().find(|it| is_lasting(it))
            && let Some(new) = record.overrides.iter_mut().find(|it| is_lasting(it))
            && old.value == new.value
        {
            new.clone_from(old);
        }
        Ok(())
    }

    /// Ends the one that lies on top, so the temporary ones go first.
    pub fn end_override(&mut self, tenant: &str, limit: &str) -> Result<(), ChangeError> {
        let domain = self.domain;
        let overrides = &mut self.record(subject_of(tenant)?).overrides;
        let place = overrides.iter().rposition(|it| it.is_of(domain, limit));
        let missing = || format!("the directory has no override of `{limit}` for `{tenant}`");
        overrides.remove(place.ok_or_else(|| ChangeError::NotFound(missing()))?);
        Ok(())
    }

    /// It replaces the block of the same endpoint, unless that one lasts longer.
    pub fn block(&mut self, subject: String, mut new: Block) -> Result<(), Mistake> {
        let endpoints = &self.domain.endpoints.names;
        if let Some(tier) = subject.strip_prefix(super::TIER_PREFIX) {
            known("tier", tier, &self.domain.tier_names)?;
        }
        new.endpoint =
            new.endpoint.map(|it| known("endpoint", &it, endpoints).map(Into::into)).transpose()?;
        let blocks = &mut self.record(subject).blocks;
        match blocks.iter_mut().find(|old| old.is_on(new.endpoint.as_deref())) {
            Some(old) if old.end() > new.end() => {}
            Some(old) if old.end() == new.end() && new.reason.is_empty() => {}
            Some(old) => *old = new,
            None => blocks.push(new),
        }
        Ok(())
    }

    pub fn unblock(&mut self, subject: String, which: Unblock<'_>) -> Result<(), ChangeError> {
        let missing = match which {
            Unblock::All => format!("`{subject}` has no block"),
            Unblock::On(None) => format!("`{subject}` has no block on all endpoints"),
            Unblock::On(Some(name)) => format!("`{subject}` has no block on `{name}`"),
        };
        let blocks = &mut self.record(subject).blocks;
        let before = blocks.len();
        blocks.retain(|it| matches!(which, Unblock::On(endpoint) if !it.is_on(endpoint)));
        if blocks.len() < before { Ok(()) } else { Err(ChangeError::NotFound(missing)) }
    }
}
