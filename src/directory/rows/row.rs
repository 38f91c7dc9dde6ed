//! Defines one row of a file of tenants, and the changes that it stands for.

use foldhash::HashMap;

use crate::{
    directory::{Draft, KeyAttributes, Override, OverrideTarget, TenantSettings},
    policy::{KeyHash, Mistake},
};

/// What one row says of a tenant. An empty cell changes nothing, keys are added to those that the
/// tenant has, and a revoked key stays revoked.
#[derive(Debug, Default, PartialEq)]
pub struct TenantRow {
    pub line: u64,
    pub tenant: String,
    pub tier: Option<String>,
    pub timezone: Option<String>,
    pub cycle_day: Option<i8>,
    pub keys: Vec<KeyHash>,
    /// These replace the attributes of some of the `keys`.
    pub key_attributes: Vec<KeyAttributes>,
    pub revoked: Vec<KeyHash>,
    /// Each is a target and its lasting override, in the order in which they are applied.
    pub limits: Vec<(OverrideTarget, String)>,
    /// Each is the name of a balance, and its first credit if it has had none.
    pub opening_balances: Vec<(String, String)>,
}

/// Puts the number of a line before a mistake's cause.
pub(super) fn on_line(line: u64, Mistake { cause, suggestion }: Mistake) -> Mistake {
    Mistake::new(format!("line {line}: {cause}"), suggestion)
}

impl TenantRow {
    /// Makes the row's changes in a draft.
    pub fn apply(&self, draft: &mut Draft<'_>, reason: &str) -> Result<(), Mistake> {
        let mut apply = || {
            let settings = TenantSettings {
                tier: self.tier.as_deref().map(Some),
                timezone: self.timezone.as_deref().map(Some),
                cycle_day: self.cycle_day.map(Some),
            };
            draft.set_tenant(&self.tenant, &settings)?;
            let attributes: HashMap<_, _> =
                self.key_attributes.iter().map(|it| (it.key, it)).collect();
            for &key in &self.keys {
                if !draft.is_revoked(&self.tenant, key)? {
                    draft.add_key(&self.tenant, key, attributes.get(&key).copied())?;
                }
            }
            for &key in &self.revoked {
                draft.revoke_key_of(&self.tenant, key)?;
            }
            for (limit, amount) in &self.opening_balances {
                draft.open_balance(&self.tenant, limit, amount)?;
            }
            self.limits.iter().cloned().try_for_each(|(target, value)| {
                draft.import_override(&self.tenant, Override::new(target, value, None, reason))
            })
        };
        apply().map_err(|mistake| on_line(self.line, mistake))
    }
}
