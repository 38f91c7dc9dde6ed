//! Keeps the credits of tenants' balances. What is used of a balance is in a counter.
//!
//! A tenant's credits have a record of their own beside the tenant's. So they outlast its removal,
//! and a replica of version 0.1, which rewrites a record without the fields that it does not know,
//! never touches them.

use std::sync::Arc;

use compact_str::{CompactString, format_compact};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Baseline, ChangeError, Client, DirectoryRecord, Draft, IndexEntry, TenantIndex,
    draft::subject_of,
};
use crate::{
    limit::{Limit, MAX_AMOUNT, Notation},
    policy::{Domain, Mistake, Rule, SizeSource},
};

/// The subject of a tenant's credits is this and the tenant's own. It begins as a key's does, so
/// that no tenant's name can be taken for it, in any version.
const SUBJECT_PREFIX: &str = "key:credits:";
/// A balance remembers the IDs of this many credits.
const MAX_REMEMBERED: usize = 1_000;
/// No ID is forgotten sooner than this.
const MIN_MEMORY_DAYS: i64 = 30;
const MAX_ID_BYTES: usize = 128;
/// An import gives this ID to the credit with which it opens a balance.
const OPENING_ID: &str = "opening-balance";

/// The credits of one tenant under one limit. As JSON, it is the stored format.
///
/// It names all that identifies the limit's counter. If the policy changes any of that, the credits
/// are set aside with the usage, and do not count afresh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    domain: String,
    /// The name that the limit's counters are stored under.
    pub limit: String,
    meter: Option<String>,
    pub notation: Notation,
    /// The sum of all credits, those that are forgotten included.
    pub credited: i64,
    /// The latest credits, oldest first.
    latest: Vec<Credit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Credit {
    id: String,
    amount: i64,
    at: Timestamp,
}

/// Gives the subject of the tenant whose credits have this subject. Any other stays as it is.
pub(super) fn owner_of(subject: &str) -> &str {
    subject.strip_prefix(SUBJECT_PREFIX).unwrap_or(subject)
}

fn subject_of_credits(owner: &str) -> CompactString {
    format_compact!("{SUBJECT_PREFIX}{owner}")
}

impl Balance {
    fn new(domain: &Domain, rule: &Rule) -> Self {
        Self {
            domain: domain.name.to_string(),
            limit: rule.stored_name.to_string(),
            meter: rule.options.meter.as_deref().map(Into::into),
            notation: rule.options.notation.clone(),
            credited: 0,
            latest: Vec::new(),
        }
    }

    /// Says whether these are the credits of this rule.
    pub fn is_for(&self, domain: &Domain, rule: &Rule) -> bool {
        rule.limit.is_balance()
            && (&*self.domain, &*self.limit) == (&*domain.name, &*rule.stored_name)
            && self.meter.as_deref() == rule.options.meter.as_deref()
            && self.notation.decimals == rule.options.notation.decimals
    }

    /// Finds the rule that the policy gives a tenant for these credits.
    pub fn rule_in<'a>(&self, baseline: Baseline<'a>) -> Option<&'a Rule> {
        baseline.rule(&self.limit).ok().filter(|rule| self.is_for(baseline.domain, rule))
    }

    /// Names the limit's counter.
    fn identity(&self) -> impl PartialEq {
        (&self.domain, &self.limit, &self.meter, self.notation.decimals)
    }

    /// Gives the time up to which the IDs of credits may have been forgotten.
    fn forgotten_until(&self) -> Option<Timestamp> {
        (self.latest.len() >= MAX_REMEMBERED).then(|| self.latest[0].at)
    }

    /// Gives the balance that has each credit of these two once. Their order makes no difference.
    fn joined_with(&self, other: &Self) -> Self {
        // Only the sum of the one that has forgotten more has all that either has forgotten.
        let rank = |it: &Self| (it.forgotten_until(), it.credited, it.notation.symbol.clone());
        let (mut joined, other) =
            if rank(self) >= rank(other) { (self.clone(), other) } else { (other.clone(), self) };
        let forgotten_until = joined.forgotten_until();
        for credit in other.latest.iter().filter(|credit| Some(credit.at) > forgotten_until) {
            match joined.latest.iter_mut().find(|known| known.id == credit.id) {
                Some(known) if (known.at, known.amount) <= (credit.at, credit.amount) => {}
                // Two regions have taken the same ID, and the first stands.
                Some(known) => {
                    joined.credited += credit.amount - known.amount;
                    known.clone_from(credit);
                }
                None => {
                    joined.credited += credit.amount;
                    joined.latest.push(credit.clone());
                }
            }
        }
        joined.latest.sort_by(|one, other| (one.at, &one.id).cmp(&(other.at, &other.id)));
        joined.latest.drain(..joined.latest.len().saturating_sub(MAX_REMEMBERED));
        joined
    }

    /// An opening balance stands for credits that a backup has one by one.
    fn joined_with_backup(&self, copy: &Self) -> Self {
        let mut own = self.clone();
        if let Some(place) = own.latest.iter().position(|credit| credit.id == OPENING_ID)
            && own.forgotten_until().is_none()
        {
            own.credited -= own.latest.remove(place).amount;
        }
        own.joined_with(copy)
    }

    fn add(&mut self, credit: Credit) -> Result<(), Mistake> {
        let is_full = self.latest.len() >= MAX_REMEMBERED;
        let memory = SignedDuration::from_hours(24 * MIN_MEMORY_DAYS);
        if is_full && credit.at < self.latest[0].at + memory {
            let cause =
                format!("a balance takes {MAX_REMEMBERED} credits in {MIN_MEMORY_DAYS} days");
            return Err(Mistake::new(cause, "send fewer and larger ones"));
        }
        if (self.credited + credit.amount).unsigned_abs() > MAX_AMOUNT {
            let most = self.notation.show(MAX_AMOUNT);
            let cause = format!("the credits of a balance may add up to {most}");
            return Err(Mistake::new(cause, "check the amount"));
        }
        self.credited += credit.amount;
        self.latest.drain(..usize::from(is_full));
        self.latest.push(credit);
        Ok(())
    }
}

impl DirectoryRecord {
    /// Says whether the record holds a tenant's credits. It then holds nothing else.
    pub fn has_credits(&self) -> bool {
        !self.balances.is_empty()
    }

    /// Gives a record with these credits, and with those that only its copy in a backup has.
    pub(super) fn with_credits_of(&self, copy: &Self) -> Self {
        self.with_balances_of(copy, Balance::joined_with_backup)
    }

    /// Gives a record with these credits, and with those that only another region has.
    pub(super) fn with_credits_of_peer(&self, copy: &Self) -> Self {
        self.with_balances_of(copy, Balance::joined_with)
    }

    fn with_balances_of(&self, copy: &Self, join: fn(&Balance, &Balance) -> Balance) -> Self {
        let mut both = self.clone();
        for copied in &copy.balances {
            match both.balances.iter_mut().find(|own| own.identity() == copied.identity()) {
                Some(own) => *own = join(own, copied),
                None => both.balances.push(copied.clone()),
            }
        }
        both
    }

    /// Sizes each of a tenant's balances by its credits. `own_rules` are the tenant's own, with its
    /// overrides.
    pub(super) fn size_balances(&self, baseline: Baseline<'_>, own_rules: &mut Vec<Rule>) {
        for balance in &self.balances {
            let Some(rule) = balance.rule_in(baseline) else { continue };
            let limit = Limit::balance(balance.credited.max(0).unsigned_abs());
            let source = SizeSource::Credits;
            match own_rules.iter_mut().find(|own| own.number == rule.number) {
                Some(own) => (own.limit, own.source) = (limit, source),
                None => own_rules.push(Rule { limit, source, ..rule.clone() }),
            }
        }
    }

    /// Names each balance's sum of credits, for the audit log.
    pub(super) fn credited_sums(&self) -> impl Iterator<Item = (String, String)> {
        self.balances.iter().map(|Balance { limit, notation, credited, .. }| {
            (format!("all credits to {limit}"), notation.show_signed(*credited))
        })
    }

    /// Lists the credits that an earlier version of the record lacks, for the audit log. A change
    /// adds at most one to each balance.
    pub(super) fn new_credits(&self, earlier: &Self) -> impl Iterator<Item = (String, String)> {
        let changed = self.balances.iter().filter(|it| !earlier.balances.contains(it));
        changed.filter_map(|Balance { limit, notation, latest, .. }| {
            let Credit { id, amount, .. } = latest.last()?;
            Some((format!("credit {id} to {limit}"), notation.show_signed(*amount)))
        })
    }
}

impl TenantIndex {
    /// Finds the entry that has this tenant's credits.
    pub fn credits_of(&self, tenant: &str) -> Option<Arc<IndexEntry>> {
        self.get(&subject_of_credits(&Client::Tenant(tenant).shown()))
    }
}

/// Reads an amount that may be negative, as in `-$5`, `$-5` or `-5usd`.
fn parse_signed(text: &str, rule: &Rule) -> Result<i64, Mistake> {
    let (text, symbol) = (text.trim(), &*rule.options.notation.symbol);
    let (before, number) = text.strip_prefix(symbol).map_or(("", text), |rest| (symbol, rest));
    match number.strip_prefix('-') {
        Some(number) => Ok(-(rule.options.parse_amount(&[before, number].concat())? as i64)),
        None => Ok(rule.options.parse_amount(text)? as i64),
    }
}

impl<'a> Draft<'a> {
    /// Finds the balance of this name that the tenant has, or else one that another tier has.
    fn balance_rule(&self, tenant: &str, limit: &str) -> Result<&'a Rule, Mistake> {
        let (domain, limit) = (self.domain, limit.trim());
        let subject = subject_of(tenant)?;
        let stored = self.index.current_record(&subject);
        let baseline = Baseline::of(domain, tenant, self.records.get(&subject).unwrap_or(&stored));
        let baseline = baseline.or_tier(self.call_tiers.get(&subject).copied());
        let own = baseline.rule(limit).ok().filter(|rule| rule.limit.is_balance());
        let number = domain.limit_names.find(limit);
        let any = || domain.balances.iter().find(|rule| Some(rule.number) == number);
        own.or_else(any).ok_or_else(|| match number {
            Some(_) => Mistake::new(
                format!("`{limit}` is not a balance"),
                "change its size with `weir override`",
            ),
            None => Mistake::unknown("balance", limit, domain.balances.iter().map(|it| &*it.name)),
        })
    }

    /// Gives the draft's copy of the tenant's credits under this rule.
    fn balance(&mut self, tenant: &str, rule: &Rule) -> Result<&mut Balance, Mistake> {
        let domain = self.domain;
        let balances = &mut self.record(subject_of_credits(&subject_of(tenant)?).into()).balances;
        let place = balances.iter().position(|it| it.is_for(domain, rule)).unwrap_or_else(|| {
            balances.push(Balance::new(domain, rule));
            balances.len() - 1
        });
        Ok(&mut balances[place])
    }

    /// Adds to a tenant's balance, unless a credit with this ID has done so.
    pub fn credit(
        &mut self,
        tenant: &str,
        limit: &str,
        amount: &str,
        id: &str,
    ) -> Result<(), ChangeError> {
        let id = id.trim();
        if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            let cause = format!("a credit needs an ID of 1 to {MAX_ID_BYTES} bytes, on one line");
            return Err(Mistake::new(cause, "use that of its invoice or payment").into());
        }
        let rule = self.balance_rule(tenant, limit)?;
        let credit = Credit { id: id.into(), amount: parse_signed(amount, rule)?, at: self.now };
        let balance = self.balance(tenant, rule)?;
        let show = |amount| rule.options.notation.show_signed(amount);
        match balance.latest.iter().find(|earlier| earlier.id == id) {
            Some(earlier) if earlier.amount == credit.amount => Ok(()),
            Some(earlier) => Err(ChangeError::Exists(format!(
                "`{id}` has been credited as {}; to correct that, credit the difference under \
                 another ID",
                show(earlier.amount)
            ))),
            None if credit.amount == 0 => {
                Err(Mistake::new("a credit of 0 changes nothing", "check the amount").into())
            }
            None if credit.amount < 0 && balance.credited + credit.amount < 0 => {
                let cause = format!("`{tenant}` has been credited only {}", show(balance.credited));
                Err(Mistake::new(cause, "take back no more than that").into())
            }
            None => {
                balance.notation.clone_from(&rule.options.notation);
                Ok(balance.add(credit)?)
            }
        }
    }

    /// Gives a balance its first credit. One that has had any stays as it is, so that an export can
    /// be imported again.
    pub(super) fn open_balance(
        &mut self,
        tenant: &str,
        limit: &str,
        amount: &str,
    ) -> Result<(), Mistake> {
        let rule = self.balance_rule(tenant, limit)?;
        let (amount, at) = (parse_signed(amount, rule)?, self.now);
        let balance = self.balance(tenant, rule)?;
        if balance.latest.is_empty() {
            balance.add(Credit { id: OPENING_ID.into(), amount, at })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn ids_are_remembered_in_bounded_room_and_never_forgotten_early() {
        let policy = "domain: api\nlimits: { pack: { balance: requests } }";
        let domain = Domain::parse(Path::new("weir.yaml"), policy).unwrap();
        let mut balance = Balance::new(&domain, &domain.balances[0]);
        let on_day = |day: i64| Credit {
            id: day.to_string(),
            amount: 1,
            at: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * day),
        };
        (0..MAX_REMEMBERED).for_each(|_| balance.add(on_day(0)).unwrap());
        let refusal = balance.add(on_day(29)).unwrap_err();
        assert_eq!(refusal.cause, "a balance takes 1000 credits in 30 days");
        balance.add(on_day(30)).unwrap();
        assert_eq!((balance.credited, balance.latest.len()), (1_001, 1_000));

        // A backup still has a credit that has been forgotten since, or lacks the latest.
        let mut later = balance.clone();
        later.add(on_day(31)).unwrap();
        assert_eq!(
            (later.joined_with(&balance), balance.joined_with(&later)),
            (later.clone(), later)
        );
    }
}
