//! The changes that can be made to the directory, each checked against the policy.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Block, Book, ChangeError, Client, Override, Record};
use crate::policy::{Domain, KeyHash, Mistake, Names, check_name, lowercase, parse_zone};

/// For each tenant.
pub(super) const MAX_KEYS: usize = 10_000;

/// The outer None leaves a setting as it is, and the inner gives it back to the policy.
#[derive(Default)]
pub struct Settings<'a> {
    pub tier: Option<Option<&'a str>>,
    pub timezone: Option<Option<&'a str>>,
    pub cycle_day: Option<Option<i8>>,
}

/// Records as they would be after some changes.
pub struct Draft<'a> {
    domain: &'a Domain,
    book: &'a Book,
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

impl<'a> Draft<'a> {
    pub fn new(domain: &'a Domain, book: &'a Book) -> Self {
        Self {
            domain,
            book,
            now: Timestamp::now(),
            records: BTreeMap::new(),
            new_keys: HashMap::default(),
        }
    }

    fn record(&mut self, subject: String) -> &mut Record {
        let stored = |subject: &String| self.book.get(subject).map(|it| it.record.as_of(self.now));
        self.records
            .entry(subject)
            .or_insert_with_key(|subject| stored(subject).unwrap_or_default())
    }

    pub fn set_tenant(&mut self, tenant: &str, settings: &Settings<'_>) -> Result<(), Mistake> {
        let domain = self.domain;
        let record = self.record(subject_of(tenant)?);
        record.listed = true;
        if let Some(tier) = settings.tier {
            record.tier =
                tier.map(|it| known("tier", it, &domain.tier_names)).transpose()?.map(Into::into);
        }
        if let Some(zone) = settings.timezone {
            let zone = zone.map(|zone| parse_zone(zone.trim())).transpose()?;
            record.timezone = zone.map(|zone| zone.iana_name().unwrap_or("UTC").into());
        }
        record.cycle_day = settings.cycle_day.unwrap_or(record.cycle_day);
        Ok(())
    }

    pub fn remove_tenant(&mut self, tenant: &str) -> Result<(), ChangeError> {
        let is_in_policy = self.domain.tenants.contains_key(tenant);
        let record = self.record(subject_of(tenant)?);
        let left = Record {
            revoked: record.revoked.clone(),
            blocks: record.blocks.clone(),
            ..Record::default()
        };
        if std::mem::replace(record, left) != *record {
            return Ok(());
        }
        Err(ChangeError::NotFound(match is_in_policy {
            true => format!("`{tenant}` is only in the policy; remove it there"),
            false => format!("the directory has no tenant `{tenant}`"),
        }))
    }

    /// The subject whose key it is in the directory, or else in the policy.
    fn holder(&self, key: KeyHash) -> Option<String> {
        let listed = self.book.with_key(key).map(|entry| entry.subject.to_string());
        self.new_keys.get(&key).cloned().or(listed).or_else(|| self.holder_in_policy(key))
    }

    fn holder_in_policy(&self, key: KeyHash) -> Option<String> {
        self.domain.keys.get(&key).map(|key| Client::Tenant(&key.tenant).to_string())
    }

    pub fn add_key(&mut self, tenant: &str, key: KeyHash) -> Result<(), Mistake> {
        let subject = subject_of(tenant)?;
        if let Some(other) = self.holder(key).filter(|holder| *holder != subject) {
            let cause = format!("this key is already one of tenant `{other}`'s");
            return Err(Mistake::new(cause, "take it from that tenant first"));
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

    pub fn revoke_key(&mut self, key: KeyHash) -> Result<(), ChangeError> {
        let holder =
            self.holder(key).ok_or(ChangeError::NotFound("no tenant has this key".into()))?;
        self.record(holder).keys.retain(|&other| other != key);
        if let Some(holder) = self.holder_in_policy(key) {
            let revoked = &mut self.record(holder).revoked;
            revoked.retain(|&other| other != key);
            revoked.push(key);
            revoked.sort_unstable_by_key(|key| key.0);
        }
        Ok(())
    }

    /// With no reason of its own, one that is in force already keeps the reason that it has.
    pub fn set_override(&mut self, tenant: &str, new: Override) -> Result<(), Mistake> {
        let keeps_reason = new.reason.is_empty();
        self.put_override(tenant, new, keeps_reason)
    }

    pub(super) fn put_override(
        &mut self,
        tenant: &str,
        mut new: Override,
        keeps_reason: bool,
    ) -> Result<(), Mistake> {
        let (domain, of_policy) = (self.domain, self.domain.tenants.get(tenant));
        new.limit = known("limit", &new.limit, &domain.limit_names)?.to_owned();
        let number = domain.limit_names.find(&new.limit).unwrap_or_default();
        let record = self.record(subject_of(tenant)?);
        let beneath =
            record.rule_to_override(domain, of_policy, number).ok_or_else(|| {
                match domain.shared.get(number) {
                    Some(_) => Mistake::new(
                        format!("`{}` is a shared limit", new.limit),
                        "change it in the policy",
                    ),
                    None => Mistake::new(
                        format!("tenant `{tenant}` has no limit `{}` to override", new.limit),
                        "choose one of its tier's limits, or change its tier",
                    ),
                }
            })?;
        new.value = beneath.resized(&new.value)?.short_form();

        let replaces = |old: &Override| {
            lowercase(&old.limit) == lowercase(&new.limit)
                && old.until.is_some() == new.until.is_some()
        };
        let is_same = |old: &Override| {
            (&old.value, old.until) == (&new.value, new.until)
                && (keeps_reason || old.reason == new.reason)
        };
        if !record.overrides.iter().any(|old| replaces(old) && is_same(old)) {
            record.overrides.retain(|old| !replaces(old));
            record.overrides.push(new);
            record.overrides.sort_by_key(|it| it.until.is_some());
        }
        Ok(())
    }

    /// The temporary one first.
    pub fn end_override(&mut self, tenant: &str, limit: &str) -> Result<(), ChangeError> {
        let overrides = &mut self.record(subject_of(tenant)?).overrides;
        let place = overrides.iter().rposition(|it| lowercase(&it.limit) == lowercase(limit));
        let missing = || format!("the directory has no override of `{limit}` for `{tenant}`");
        overrides.remove(place.ok_or_else(|| ChangeError::NotFound(missing()))?);
        Ok(())
    }

    pub fn block(&mut self, subject: String, mut new: Block) -> Result<(), Mistake> {
        let endpoints = &self.domain.endpoints.names;
        if let Some(tier) = subject.strip_prefix(super::TIER_PREFIX) {
            known("tier", tier, &self.domain.tier_names)?;
        }
        new.endpoint =
            new.endpoint.map(|it| known("endpoint", &it, endpoints).map(Into::into)).transpose()?;
        let blocks = &mut self.record(subject).blocks;
        blocks.retain(|old| old.endpoint != new.endpoint);
        blocks.push(new);
        Ok(())
    }

    /// With no endpoint, all of the subject's blocks.
    pub fn unblock(&mut self, subject: String, endpoint: Option<&str>) -> Result<(), ChangeError> {
        let on = endpoint.map(|name| format!(" on `{name}`")).unwrap_or_default();
        let missing = format!("`{subject}` has no block{on}");
        let blocks = &mut self.record(subject).blocks;
        let before = blocks.len();
        blocks.retain(|it| {
            endpoint.is_some() && it.endpoint.as_deref().map(lowercase) != endpoint.map(lowercase)
        });
        if blocks.len() < before { Ok(()) } else { Err(ChangeError::NotFound(missing)) }
    }
}
