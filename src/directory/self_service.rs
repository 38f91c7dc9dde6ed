//! Checks that a change through self-service gives its tenant no more than operators have.

use super::{Baseline, ChangeError, Client, Draft, KeyAttributes, KeyOwner, NoEffect, Override};
use crate::policy::{Domain, KeyHash, PerValue, Rule};

fn forbidden<T>(cause: String) -> Result<T, ChangeError> {
    Err(ChangeError::Forbidden(cause))
}

impl Draft<'_> {
    /// Checks that a self-service override is no larger than what the tenant has without it.
    pub fn check_own_override(&mut self, tenant: &str, new: &Override) -> Result<(), ChangeError> {
        let (domain, target) = (self.domain, &new.target);
        let (record, call_tier) = self.record_of_tenant(tenant)?;
        let beneath = record.overrides.iter().filter(|it| it.target.lies_beneath(domain, target));
        let baselines = Baseline::of(domain, tenant, record).or_tier(call_tier).in_possible_tiers();
        let mut refusal = None;
        for baseline in baselines {
            let Ok(most) = baseline.size_of(target, beneath.clone()) else { continue };
            if most.options.is_hidden() {
                return forbidden(format!(
                    "{target} is hidden from clients, so it is not theirs to set"
                ));
            }
            match baseline.apply(beneath.clone().chain([new])).effects.pop() {
                Some(Err(NoEffect::AbovePlan | NoEffect::OtherPeriod)) => refusal = Some(most),
                _ => return Ok(()),
            }
        }
        // Any other mistake is reported when the override is set.
        refusal.map_or(Ok(()), |most| {
            forbidden(format!(
                "self-service may set {target} to at most {}, and for no other period",
                most.short_form()
            ))
        })
    }

    /// Checks that self-service may give the tenant this key, with these attributes.
    pub fn check_own_key(
        &mut self,
        tenant: &str,
        key: KeyHash,
        attributes: Option<&KeyAttributes>,
    ) -> Result<(), ChangeError> {
        let (domain, index) = (self.domain, self.index);
        // Each new tenant would get a whole tier's limits.
        if !index.is_listed(domain, tenant) {
            return forbidden(format!("`{tenant}` is not listed, and self-service adds no tenant"));
        }
        let is_blocked = !index.current_record(&Client::of_key(key).shown()).blocks.is_empty();
        let is_taken =
            |it: KeyOwner| it.has_revoked || it.subject != Client::Tenant(tenant).shown();
        if is_blocked || index.owner(domain, key).is_some_and(is_taken) {
            return forbidden("this key is revoked, blocked or another's; make a new one".into());
        }
        let Some(attributes) = attributes else { return Ok(()) };
        let (record, _) = self.record_of_tenant(tenant)?;
        let in_policy = domain.keys.get(&key).is_some_and(|key| !key.attributes.is_empty());
        if in_policy || record.attributes_of(key).is_some_and(|old| !old.self_service) {
            return forbidden("an operator has set this key's attributes".into());
        }
        for (name, value) in &attributes.attributes {
            if let Some(cause) = why_not_chosen(domain, PerValue::of_shown(domain, name, value)) {
                return forbidden(format!(
                    "self-service may not give a key this `{name}`: {cause}"
                ));
            }
        }
        Ok(())
    }
}

/// Says why a tenant may not choose this attribute for its keys, or gives None if it may.
fn why_not_chosen(domain: &Domain, value: PerValue<'_>) -> Option<String> {
    let is_counted = |rule: &&Rule| rule.options.per.iter().any(|name| **name == *value.attribute);
    domain.rules().map(|(_, rule)| rule).filter(is_counted).find_map(|rule| {
        let mut larger = rule.with_value_rules().filter(|sized| !sized.fits_within(rule));
        let name = &rule.name;
        if rule.shared {
            Some(format!("the shared limit `{name}` counts by it"))
        } else if larger.any(|sized| sized.selector.as_ref().is_some_and(|it| it.accepts(&value))) {
            Some(format!("the policy gives that value more of `{name}`"))
        } else {
            None
        }
    })
}
