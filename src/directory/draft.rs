//! Defines the changes that can be made to the directory, and checks each against the policy.

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Baseline, Block, Client, DirectoryRecord, KeyAttributes, Override, OverrideTarget, TIER_PREFIX,
    TenantIndex,
};
use crate::{
    policy::{Domain, KeyHash, Mistake, Names, check_name, parse_zone},
    storage::StoreError,
};

/// A tenant may have this many keys.
pub(super) const MAX_KEYS: usize = 10_000;

/// The tier of each tenant's latest call, by subject, as far as it is known.
pub type CallTiers = HashMap<String, usize>;

/// Why a change was not made, or is not safe yet.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the change is in force, but no Redis replica has confirmed it, so a failover may lose it"
    )]
    Unreplicated,
    #[error("other changes keep coming first; try again")]
    Contended,
}

/// Changes to a tenant's settings. An outer None leaves a setting as it is, and an inner None gives
/// it back to the policy.
#[derive(Default)]
pub struct TenantSettings<'a> {
    pub tier: Option<Option<&'a str>>,
    pub timezone: Option<Option<&'a str>>,
    pub cycle_day: Option<Option<i8>>,
}

/// Which of a subject's blocks end.
#[derive(Clone, Copy)]
pub enum Unblock<'a> {
    All,
    /// This ends the block of one endpoint, or with None the one block that covers all endpoints.
    On(Option<&'a str>),
}

/// Collects records as they would be after some changes. It writes nothing.
pub struct Draft<'a> {
    pub(super) domain: &'a Domain,
    pub(super) index: &'a TenantIndex,
    pub(super) call_tiers: &'a CallTiers,
    pub now: Timestamp,
    pub(super) records: BTreeMap<String, DirectoryRecord>,
    /// This holds the keys that the draft has added, each with the subject that got it.
    new_keys: HashMap<KeyHash, String>,
}

/// Gives a name as the policy spells it, or an error that lists the policy's names.
fn name_in_policy<'a>(what: &str, name: &str, names: &'a Names) -> Result<&'a str, Mistake> {
    let number =
        names.find(name.trim()).ok_or_else(|| Mistake::unknown(what, name, names.iter()))?;
    Ok(names.get(number))
}

pub(super) fn too_many_keys() -> Mistake {
    Mistake::new(format!("a tenant may have {MAX_KEYS} keys"), "revoke some")
}

pub(super) fn subject_of(tenant: &str) -> Result<String, Mistake> {
    check_name(tenant).map(|name| Client::Tenant(name).to_string())
}

/// Gives what the policy gave a tenant when its stored overrides were made, as far as can be told.
/// A tier that the policy has lost tells nothing, and neither does the one that stands in for it.
fn baseline_so_far<'a>(
    domain: &'a Domain,
    tenant: &str,
    record: &DirectoryRecord,
    call_tier: Option<usize>,
) -> Baseline<'a> {
    let baseline = Baseline::of(domain, tenant, record).or_tier(call_tier);
    let is_lost = record.tier.is_some() && record.own_tier(domain).is_none();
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

    /// Gives the draft's copy of a record, which starts as the stored one.
    pub(super) fn record(&mut self, subject: String) -> &mut DirectoryRecord {
        let stored = |subject: &String| self.index.get(subject).map(|it| it.record.as_of(self.now));
        self.records
            .entry(subject)
            .or_insert_with_key(|subject| stored(subject).unwrap_or_default())
    }

    /// Gives the draft's copy of a tenant's record, and the tier of the tenant's latest call.
    pub(super) fn record_of_tenant(
        &mut self,
        tenant: &str,
    ) -> Result<(&mut DirectoryRecord, Option<usize>), Mistake> {
        let subject = subject_of(tenant)?;
        let call_tier = self.call_tiers.get(&subject).copied();
        Ok((self.record(subject), call_tier))
    }

    /// Adds or changes a tenant. A new tier ends the raises that give less than it does.
    pub fn set_tenant(
        &mut self,
        tenant: &str,
        settings: &TenantSettings<'_>,
    ) -> Result<(), Mistake> {
        let domain = self.domain;
        let (record, call_tier) = self.record_of_tenant(tenant)?;
        record.listed = true;
        if let Some(tier) = settings.tier {
            let tier = tier.map(|it| name_in_policy("tier", it, &domain.tier_names)).transpose()?;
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

    /// Adds a tenant, and fails if it exists already.
    pub fn add_tenant(
        &mut self,
        tenant: &str,
        settings: &TenantSettings<'_>,
    ) -> Result<(), ChangeError> {
        if self.domain.tenants.contains_key(tenant) || self.record(subject_of(tenant)?).listed {
            return Err(ChangeError::Exists(format!("tenant `{tenant}` exists already")));
        }
        Ok(self.set_tenant(tenant, settings)?)
    }

    /// Removes a tenant's settings, keys and overrides. Its blocks, revocations and credits stay.
    pub fn remove_tenant(&mut self, tenant: &str) -> Result<(), ChangeError> {
        let is_in_policy = self.domain.tenants.contains_key(tenant);
        let record = self.record(subject_of(tenant)?);
        let left = record.without_tenant();
        if *record != left {
            *record = left;
            return Ok(());
        }
        Err(ChangeError::NotFound(if is_in_policy {
            format!("`{tenant}` is only in the policy; remove it there")
        } else {
            format!("the directory has no tenant `{tenant}`")
        }))
    }

    /// Finds the subject whose key this is or was, in the draft, the directory or the policy.
    fn holder(&self, key: KeyHash) -> Option<String> {
        let stored = || self.index.owner(self.domain, key).map(|owner| owner.subject);
        self.new_keys.get(&key).cloned().or_else(stored)
    }

    /// Says whether the key is revoked in the store, or by this tenant in the draft.
    pub(super) fn is_revoked(&mut self, tenant: &str, key: KeyHash) -> Result<bool, Mistake> {
        let in_store = self.index.owner(self.domain, key).is_some_and(|owner| owner.has_revoked);
        Ok(in_store || self.record(subject_of(tenant)?).revoked.contains(&key))
    }

    fn holder_in_policy(&self, key: KeyHash) -> Option<String> {
        self.domain.keys.get(&key).map(|key| Client::Tenant(&key.tenant).to_string())
    }

    /// Gives a tenant a key, unless another tenant has it. Any `attributes` replace the key's.
    pub fn add_key(
        &mut self,
        tenant: &str,
        key: KeyHash,
        attributes: Option<&KeyAttributes>,
    ) -> Result<(), Mistake> {
        attributes.into_iter().try_for_each(|attributes| attributes.check_secrets(self.domain))?;
        let subject = subject_of(tenant)?;
        if let Some(other) = self.holder(key).filter(|holder| *holder != subject) {
            let cause = format!("this key is already one of tenant `{other}`'s");
            let is_in_policy = self.holder_in_policy(key).is_some_and(|it| it != subject);
            let record = self.record(other);
            if is_in_policy || record.keys.contains(&key) {
                return Err(Mistake::new(cause, "take it from that tenant first"));
            }
            record.forget_revoked(key);
        }
        self.new_keys.insert(key, subject.clone());
        let record = self.record(subject);
        record.listed = true;
        record.forget_revoked(key);
        if !record.keys.contains(&key) {
            record.keys.push(key);
        }
        attributes.into_iter().for_each(|attributes| record.set_attributes(attributes));
        if record.keys.len() > MAX_KEYS {
            return Err(too_many_keys());
        }
        Ok(())
    }

    /// Takes a key from its tenant. It is remembered as revoked, so that an import cannot bring it
    /// back unnoticed.
    pub fn revoke_key(&mut self, key: KeyHash) -> Result<(), ChangeError> {
        let holder =
            self.holder(key).ok_or(ChangeError::NotFound("no tenant has this key".into()))?;
        self.remember_revoked(self.holder_in_policy(key).unwrap_or_else(|| holder.clone()), key);
        self.record(holder).remove_key(key);
        Ok(())
    }

    /// Revokes a key for this tenant, even one that nobody has. Another tenant's key is left alone.
    pub(super) fn revoke_key_of(&mut self, tenant: &str, key: KeyHash) -> Result<(), Mistake> {
        let subject = subject_of(tenant)?;
        if self.holder(key).is_none_or(|holder| holder == subject) {
            self.remember_revoked(subject.clone(), key);
            self.record(subject).remove_key(key);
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

    /// Sets an override. If it repeats one that is in force and gives no reason, the old reason
    /// stays.
    pub fn set_override(&mut self, tenant: &str, mut new: Override) -> Result<(), Mistake> {
        let domain = self.domain;
        let limit = name_in_policy("limit", &new.target.limit, &domain.limit_names)?;
        new.target.limit = limit.to_owned();
        let (record, call_tier) = self.record_of_tenant(tenant)?;
        let baseline = Baseline::of(domain, tenant, record);
        // The tier of the latest call may lack a limit that other calls of the tenant meet.
        let mut baselines = [baseline.or_tier(call_tier), baseline].into_iter();
        if let Some(baseline) = baselines.find(|it| it.rule(limit).is_ok()) {
            return record.add_override(baseline, new);
        }
        let number = domain.limit_names.find(limit).unwrap_or_default();
        Err(match domain.shared.get(number) {
            Some(_) => Mistake::new(
                format!("`{limit}` is a shared limit"),
                format!("to resize it for all clients, use `weir override --shared {limit}`"),
            ),
            None => Mistake::new(
                format!("tenant `{tenant}` has no limit `{limit}` to override"),
                "choose one of its tier's limits, or change its tier",
            ),
        })
    }

    /// Sets a lasting override from a file. One that the store has already keeps its direction and
    /// stays in any tier, so an export with an edited tier makes no cap of a raise, however often
    /// it is imported.
    pub(super) fn import_override(&mut self, tenant: &str, new: Override) -> Result<(), Mistake> {
        let domain = self.domain;
        let target = new.target.clone();
        let subject = subject_of(tenant)?;
        self.set_override(tenant, new)?;
        let Some(entry) = self.index.get(&subject) else { return Ok(()) };
        let call_tier = self.call_tiers.get(&subject).copied();
        let mut stored = Cow::Borrowed(&entry.record);
        let record = self.record(subject);
        if stored.tier != record.tier {
            let baseline = baseline_so_far(domain, tenant, &stored, call_tier);
            stored.to_mut().infer_directions(baseline);
        }
        let is_lasting = |it: &Override| it.until.is_none() && it.target.is(domain, &target);
        if let Some(old) = stored.overrides.iter().find(|it| is_lasting(it))
            && let Some(new) = record.overrides.iter_mut().find(|it| is_lasting(it))
            && old.value == new.value
        {
            new.clone_from(old);
        }
        Ok(())
    }

    /// Ends the target's override that takes precedence, so the temporary ones go first.
    pub fn end_override(
        &mut self,
        tenant: &str,
        target: &OverrideTarget,
    ) -> Result<(), ChangeError> {
        self.end_override_of(subject_of(tenant)?, &format!("`{tenant}`"), target)
    }

    /// `named` names the subject in an error.
    pub(super) fn end_override_of(
        &mut self,
        subject: String,
        named: &str,
        target: &OverrideTarget,
    ) -> Result<(), ChangeError> {
        let domain = self.domain;
        let overrides = &mut self.record(subject).overrides;
        if let Some(position) = overrides.iter().rposition(|it| it.target.is(domain, target)) {
            overrides.remove(position);
            return Ok(());
        }
        let owner = if target.is_self_service { "self-service " } else { "" };
        let other = overrides.iter().find(|it| it.target.is_of(domain, &target.limit));
        let other =
            other.map(|it| format!("; it has others, such as `{}`", it.target.to_arguments()));
        Err(ChangeError::NotFound(format!(
            "the directory has no {owner}override of {target} for {named}{}",
            other.unwrap_or_default()
        )))
    }

    /// Adds a block. It replaces the block of the same endpoint, unless that one lasts longer.
    pub fn block(&mut self, subject: String, mut new: Block) -> Result<(), Mistake> {
        let endpoints = &self.domain.endpoints.names;
        if let Some(tier) = subject.strip_prefix(TIER_PREFIX) {
            name_in_policy("tier", tier, &self.domain.tier_names)?;
        }
        if let Some(endpoint) = &mut new.endpoint {
            *endpoint = name_in_policy("endpoint", endpoint, endpoints)?.into();
        }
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
