//! Checks every row of a file before any is imported.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};

use super::{TenantFile, TenantRow, row::on_line};
use crate::{
    directory::{
        CallTiers, Draft, TenantIndex,
        draft::{MAX_KEYS, too_many_keys},
    },
    policy::{Domain, KeyHash, Mistake},
};

/// Finds the first row that could not be imported, or else counts the rows. A tenant may have
/// several rows, as from a join with its keys, if they do not disagree.
pub fn check(table: &TenantFile, domain: &Domain, index: &TenantIndex) -> Result<usize, Mistake> {
    let no_calls = CallTiers::default();
    let mut earlier = EarlierRows::default();
    let mut count = 0;
    for row in table.rows() {
        let mut row = row?;
        // The row's limits will meet the tier that an earlier row gives.
        if row.tier.is_none() && !row.limits.is_empty() {
            row.tier = earlier.tier_of(&row.tenant, domain).map(Into::into);
        }
        row.apply(&mut Draft::new(domain, index, &no_calls), "")?;
        let added = earlier.count_keys(&row, index).and_then(|()| earlier.add(&row));
        added.map_err(|mistake| on_line(row.line, mistake))?;
        count += 1;
    }
    Ok(count)
}

/// Builds the directory as it would be if these rows were all that it held.
pub fn index(table: &TenantFile, domain: &Domain) -> Result<TenantIndex, Mistake> {
    let index = TenantIndex::default();
    check(table, domain, &index)?;
    index.edit_in_memory(domain, |draft| table.rows().try_for_each(|row| row?.apply(draft, "")))?;
    Ok(index)
}

/// Remembers what the rows so far have said. It holds hashes, since the text would double the
/// memory that a large file needs.
#[derive(Default)]
struct EarlierRows {
    hasher: RandomState,
    /// This maps a topic, such as a tenant's tier or the owner of a key, to its value and its line.
    claims: HashMap<u64, (u32, u32)>,
    /// This counts the keys that each tenant would have.
    key_counts: HashMap<u32, u32>,
}

impl EarlierRows {
    fn topic(&self, tenant: &str, setting: &str, limit: &str) -> u64 {
        self.hasher.hash_one((tenant, setting, limit))
    }

    fn hash_value(&self, text: &str) -> u32 {
        self.hasher.hash_one(text.to_lowercase()) as u32
    }

    fn tier_of<'a>(&self, tenant: &str, domain: &'a Domain) -> Option<&'a str> {
        let &(tier, _) = self.claims.get(&self.topic(tenant, "tier", ""))?;
        domain.tier_names.iter().find(|name| self.hash_value(name) == tier)
    }

    /// Fails if the row's new keys would give its tenant too many.
    fn count_keys(&mut self, row: &TenantRow, index: &TenantIndex) -> Result<(), Mistake> {
        let is_new = |key: &&KeyHash| {
            !self.claims.contains_key(&key.start()) && index.with_key(**key).is_none()
        };
        let new_keys = row.keys.iter().filter(is_new).count();
        if new_keys == 0 {
            return Ok(());
        }
        let stored =
            || index.of_tenant(&row.tenant).map_or(0, |entry| entry.record.keys.len() as u32);
        let tenant = self.hasher.hash_one(&row.tenant) as u32;
        let keys = self.key_counts.entry(tenant).or_insert_with(stored);
        *keys += new_keys as u32;
        if *keys as usize > MAX_KEYS { Err(too_many_keys()) } else { Ok(()) }
    }

    /// Remembers what the row says, and fails if an earlier row disagrees.
    fn add(&mut self, row: &TenantRow) -> Result<(), Mistake> {
        let day = row.cycle_day.map(|day| day.to_string());
        let settings = [("tier", &row.tier), ("time zone", &row.timezone), ("billing day", &day)];
        let settings = settings.into_iter();
        let settings = settings.filter_map(|(what, it)| Some((what, String::new(), it.as_ref()?)));
        let limits = row.limits.iter().map(|(it, value)| ("size for a limit", it.to_cell(), value));
        let balances = row.opening_balances.iter();
        let balances = balances.map(|(name, amount)| ("opening balance", name.clone(), amount));
        for (what, limit, value) in settings.chain(limits).chain(balances) {
            self.claim(
                what,
                self.topic(&row.tenant, what, &limit),
                self.hash_value(value),
                row.line,
            )?;
        }
        for it in &row.key_attributes {
            let what = "set of attributes for a key";
            let topic = self.hasher.hash_one((what, it.key));
            self.claim(what, topic, self.hasher.hash_one(it.describe()) as u32, row.line)?;
        }
        let tenant = self.hasher.hash_one(&row.tenant) as u32;
        row.keys
            .iter()
            .try_for_each(|key| self.claim("tenant for a key", key.start(), tenant, row.line))
    }

    fn claim(&mut self, what: &str, topic: u64, value: u32, line: u64) -> Result<(), Mistake> {
        let &mut (earlier, line) = self.claims.entry(topic).or_insert((value, line as u32));
        if earlier == value {
            return Ok(());
        }
        Err(Mistake::new(format!("line {line} gives another {what}"), "keep one of the two"))
    }
}
