//! Tenants as the rows of a file, to import and export.

mod cells;
mod read;
mod write;

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::RandomState};

pub use self::{
    cells::NULLS,
    read::{Header, Table, plain},
    write::{Format, write},
};
use super::{
    Baseline, CallTiers, Client, Draft, Entry, Override, Settings, TenantIndex,
    draft::{MAX_KEYS, too_many_keys},
};
use crate::policy::{Domain, KeyHash, Mistake};

/// An empty cell changes nothing, and keys are added to those that a tenant has. A revoked key
/// stays revoked.
#[derive(Debug, Default, PartialEq)]
pub struct Row {
    pub line: u64,
    pub tenant: String,
    pub tier: Option<String>,
    pub timezone: Option<String>,
    pub cycle_day: Option<i8>,
    pub keys: Vec<KeyHash>,
    pub revoked: Vec<KeyHash>,
    /// Names with their values.
    pub limits: Vec<(String, String)>,
}

fn on_line(line: u64, Mistake { cause, suggestion }: Mistake) -> Mistake {
    Mistake::new(format!("line {line}: {cause}"), suggestion)
}

impl Row {
    /// How many of its keys are left out because they are revoked.
    pub fn revoked_already(&self, domain: &Domain, index: &TenantIndex) -> usize {
        let owners = self.keys.iter().filter_map(|&key| index.owner(domain, key));
        owners.filter(|owner| owner.has_revoked).count()
    }

    /// How many of the keys that it revokes stay valid because another tenant has them.
    pub fn revocations_of_others(&self, domain: &Domain, index: &TenantIndex) -> usize {
        let owners = self.revoked.iter().filter_map(|&key| index.owner(domain, key));
        let is_other = |subject: &str| subject != Client::Tenant(&self.tenant).shown();
        owners.filter(|owner| !owner.has_revoked && is_other(&owner.subject)).count()
    }

    /// Once the row is imported, how many of its overrides pass this test.
    pub fn count_overrides(
        &self,
        domain: &Domain,
        index: &TenantIndex,
        call_tiers: &CallTiers,
        test: impl Fn(Baseline<'_>, &Override) -> bool,
    ) -> usize {
        let entry = (!self.limits.is_empty()).then(|| index.of_tenant(&self.tenant));
        let Some(entry) = entry.flatten() else { return 0 };
        let call_tier = call_tiers.get(&*entry.subject).copied();
        let baseline = Baseline::of(domain, &self.tenant, &entry.record).or_tier(call_tier);
        let is_named = |it: &Override| self.limits.iter().any(|(name, _)| it.is_of(domain, name));
        let lasting = entry.record.overrides.iter().filter(|it| it.until.is_none());
        lasting.filter(|it| is_named(it) && test(baseline, it)).count()
    }

    pub fn apply(&self, draft: &mut Draft<'_>, reason: &str) -> Result<(), Mistake> {
        let mut apply = || {
            let settings = Settings {
                tier: self.tier.as_deref().map(Some),
                timezone: self.timezone.as_deref().map(Some),
                cycle_day: self.cycle_day.map(Some),
            };
            draft.set_tenant(&self.tenant, &settings)?;
            for &key in &self.keys {
                if !draft.is_revoked(&self.tenant, key)? {
                    draft.add_key(&self.tenant, key)?;
                }
            }
            for &key in &self.revoked {
                draft.revoke_key_of(&self.tenant, key)?;
            }
            self.limits.iter().cloned().try_for_each(|(limit, value)| {
                draft.import_override(&self.tenant, Override::new(limit, value, None, reason))
            })
        };
        apply().map_err(|mistake| on_line(self.line, mistake))
    }
}

/// Finds the first row that could not be imported, or else counts them. A tenant may have several
/// rows, as from a join with its keys, if they do not disagree.
pub fn check(table: &Table, domain: &Domain, index: &TenantIndex) -> Result<usize, Mistake> {
    // Hashes in place of the text, which would double the memory that a large file needs.
    let hasher = RandomState::default();
    let mut said: HashMap<u64, (u32, u32)> = HashMap::default();
    let mut key_counts: HashMap<u32, u32> = HashMap::default();
    let no_calls = CallTiers::default();
    let mut count = 0;
    for row in table.rows() {
        let mut row = row?;
        let (tenant, lower) = (hasher.hash_one(&row.tenant), |text: &String| text.to_lowercase());
        // Its limits will meet the tier that an earlier row gives.
        if row.tier.is_none()
            && !row.limits.is_empty()
            && let Some(&(tier, _)) = said.get(&hasher.hash_one((tenant, "tier", "")))
        {
            let is_said = |name: &&str| hasher.hash_one(name.to_lowercase()) as u32 == tier;
            row.tier = domain.tier_names.iter().find(is_said).map(Into::into);
        }
        row.apply(&mut Draft::new(domain, index, &no_calls), "")?;

        let is_new =
            |key: &&KeyHash| !said.contains_key(&key.start()) && index.with_key(**key).is_none();
        let new_keys = row.keys.iter().filter(is_new).count();
        if new_keys > 0 {
            let stored =
                || index.of_tenant(&row.tenant).map_or(0, |it| it.record.keys.len() as u32);
            let keys = key_counts.entry(tenant as u32).or_insert_with(stored);
            *keys += new_keys as u32;
            if *keys as usize > MAX_KEYS {
                return Err(on_line(row.line, too_many_keys()));
            }
        }
        let settings = [
            ("tier", row.tier.as_ref().map(lower)),
            ("time zone", row.timezone.as_ref().map(lower)),
            ("billing day", row.cycle_day.map(|day| day.to_string())),
        ];
        let settings = settings.into_iter().filter_map(|(what, value)| Some((what, "", value?)));
        let limits =
            row.limits.iter().map(|(name, value)| ("size for a limit", &**name, lower(value)));
        let claims = settings.chain(limits).map(|(what, name, value)| {
            (what, hasher.hash_one((tenant, what, name)), hasher.hash_one(value))
        });
        for (what, topic, claim) in
            claims.chain(row.keys.iter().map(|key| ("tenant for a key", key.start(), tenant)))
        {
            let &mut (earlier, line) = said.entry(topic).or_insert((claim as u32, row.line as u32));
            if earlier != claim as u32 {
                let mistake = Mistake::new(
                    format!("line {line} gives another {what}"),
                    "keep one of the two",
                );
                return Err(on_line(row.line, mistake));
            }
        }
        count += 1;
    }
    Ok(count)
}

/// The directory as it would be if these rows were all that it held.
pub fn index(table: &Table, domain: &Domain) -> Result<TenantIndex, Mistake> {
    let index = TenantIndex::default();
    check(table, domain, &index)?;
    let no_calls = CallTiers::default();
    let mut draft = Draft::new(domain, &index, &no_calls);
    table.rows().try_for_each(|row| row?.apply(&mut draft, ""))?;
    for (subject, record) in draft.records {
        index.put(&subject, Some(Arc::new(Entry::new(&subject, 0, record))));
    }
    Ok(index)
}
