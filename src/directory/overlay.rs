//! Lays a record over what the policy says.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::{Block, Book, Client, Entry, Record, holds, tier_subject};
use crate::policy::{Domain, Layer, Rule, Tenant, lowercase, parse_zone};

/// A tenant with rules of its own, which are too slow to work out for each call.
#[derive(Debug)]
pub struct Compiled {
    /// Each load of a policy makes a new one, so its address tells them apart.
    domain_name: Arc<str>,
    ends: Option<Timestamp>,
    tenant: Arc<Tenant>,
}

/// Keeps what a call has found in the directory for as long as the call lasts.
#[derive(Debug, Default)]
pub struct Held {
    pub entry: OnceLock<Arc<Entry>>,
    pub tenant: OnceLock<Arc<Tenant>>,
}

impl Record {
    /// None leaves the tier to the call. One that the policy has lost gives way to the policy's.
    pub fn tier_in(&self, domain: &Domain, of_policy: Option<&Tenant>) -> Option<usize> {
        let own = self.tier.as_deref().map(|name| domain.tier_names.find(name));
        own.flatten().or(of_policy.map_or(own.and(domain.default_tier), |tenant| tenant.tier))
    }

    /// Where the tenant's calls bring its tier, that may be any.
    pub(super) fn rule_to_override<'a>(
        &self,
        domain: &'a Domain,
        of_policy: Option<&'a Tenant>,
        limit: usize,
    ) -> Option<&'a Rule> {
        let tiers = match self.tier_in(domain, of_policy) {
            Some(tier) => vec![Some(tier)],
            None => (0..domain.tiers.len()).map(Some).chain([domain.default_tier]).rev().collect(),
        };
        tiers.into_iter().find_map(|tier| rule_beneath(domain, of_policy, tier, limit))
    }
}

/// The rule that an override of this limit would change.
fn rule_beneath<'a>(
    domain: &'a Domain,
    of_policy: Option<&'a Tenant>,
    tier: Option<usize>,
    limit: usize,
) -> Option<&'a Rule> {
    let layers = [
        of_policy.map(|it| &it.limits),
        tier.map(|tier| &domain.tiers[tier]),
        Some(&domain.limits),
    ];
    layers.into_iter().flatten().find_map(|layer| layer.get(limit))
}

impl Entry {
    /// As the policy would have it.
    pub fn tenant_name(&self) -> &str {
        Client::tenant_named(&self.subject)
    }

    pub fn tenant(
        &self,
        domain: &Domain,
        tier_of_call: impl FnOnce() -> Option<usize>,
    ) -> Arc<Tenant> {
        let (record, of_policy) = (&self.record, domain.tenants.get(self.tenant_name()));
        let tier = record.tier_in(domain, of_policy).or_else(tier_of_call);
        if record.overrides.is_empty() && record.timezone.is_none() && of_policy.is_none() {
            return Arc::new(self.compile(domain, None, tier, Timestamp::MIN));
        }
        let now = Timestamp::now();
        let mut compiled = self.compiled.lock();
        compiled.take_if(|it| {
            !Arc::ptr_eq(&it.domain_name, &domain.name)
                || it.tenant.tier != tier
                || !holds(it.ends, now)
        });
        let compiled = compiled.get_or_insert_with(|| {
            Arc::new(Compiled {
                domain_name: Arc::clone(&domain.name),
                ends: record
                    .overrides
                    .iter()
                    .filter_map(|it| it.until)
                    .filter(|&until| now < until)
                    .min(),
                tenant: Arc::new(self.compile(domain, of_policy, tier, now)),
            })
        });
        Arc::clone(&compiled.tenant)
    }

    /// An override that no longer suits the policy has no effect.
    fn compile(
        &self,
        domain: &Domain,
        of_policy: Option<&Tenant>,
        tier: Option<usize>,
        now: Timestamp,
    ) -> Tenant {
        let record = &self.record;
        let mut rules = of_policy.map(|tenant| tenant.limits.rules().to_vec()).unwrap_or_default();
        for it in record.overrides.iter().filter(|it| holds(it.until, now)) {
            let Some(number) = domain.limit_names.find(&it.limit) else { continue };
            let own = rules.iter().find(|rule| rule.number == number);
            let beneath = own.or_else(|| rule_beneath(domain, None, tier, number));
            if let Some(Ok(rule)) = beneath.map(|rule| rule.resized(&it.value)) {
                rules.retain(|other| other.number != number);
                rules.push(rule);
            }
        }
        let mut calendar = of_policy.map_or(&domain.calendar, |tenant| &tenant.calendar).clone();
        calendar.cycle_day = record.cycle_day.unwrap_or(calendar.cycle_day);
        if let Some(Ok(zone)) = record.timezone.as_deref().map(parse_zone) {
            calendar.zone = zone;
        }
        Tenant {
            name: Arc::clone(&self.subject),
            tier,
            calendar,
            shadow: of_policy.and_then(|tenant| tenant.shadow),
            limits: Layer::new(rules),
        }
    }
}

/// When a block ends, ordered from soonest to never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockEnd {
    At(Timestamp),
    Never,
}

impl Book {
    /// The end of the longest block of this client, or with `tier` of that tier, on these endpoints.
    pub fn block<'a>(
        &self,
        client: Client<'_>,
        tier: Option<&str>,
        endpoints: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<BlockEnd> {
        let entries = [Some(client.shown()), tier.map(|tier| tier_subject(tier).into())]
            .map(|it| self.get(&it?));
        let covers = |block: &&Block| {
            let is_named =
                |name: &String| endpoints.clone().any(|it| lowercase(it) == lowercase(name));
            block.endpoint.as_ref().is_none_or(is_named) && holds(block.until, Timestamp::now())
        };
        let blocks = entries.iter().flatten().flat_map(|entry| &entry.record.blocks).filter(covers);
        blocks.map(|block| block.until.map_or(BlockEnd::Never, BlockEnd::At)).max()
    }
}
