//! Shows one client: its verdict, settings, keys, limits, usage and exceptions.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    Admin,
    exceptions::{of_block, of_overrides},
    limits::describe_limit,
    names::{Purpose, ResolvedClient},
    recent_calls::RecentCalls,
    request::{AdminRequest, ApiError, Path},
    self_service,
    tenants::source,
    tokens::Role,
    verdict::{ClientVerdict, Evidence},
};
use crate::{
    decision::{Account, AccountLimit, Attributes, DecideError},
    directory::{Balance, Baseline, Client, DirectoryRecord, PinnedTenant, TenantIndex},
    policy::{Domain, KeyHash, PerValue, Tenant, ValueForm, attribute::TIER},
};

/// These are the parameters of the route.
pub const QUERY: &[&str] = &["tier", "revoked_key", "count"];
const MAX_REFUSAL_ROWS: usize = 20;

/// Gives the attributes of a call that brings this tier and nothing else.
fn with_tier(tier: Option<&str>) -> Attributes<'_> {
    tier.map(|tier| (TIER, tier)).into_iter().collect()
}

/// Gives the client's limits with their usage, also by value, and the error if the store fails.
async fn read_limits<'a>(
    request: &AdminRequest,
    account: &Account<'a>,
    record: &DirectoryRecord,
) -> (Vec<AccountLimit<'a>>, Option<DecideError>) {
    let Admin { limiter, history, .. } = &*request.admin;
    let (mut limits, mut error) = account.limits(limiter).await;
    if error.is_none() && request.admin.check_store().is_ok() {
        error =
            account.add_values(limiter, history, record, &mut limits).await.err().map(Into::into);
    }
    (limits, error)
}

pub async fn show(
    request: AdminRequest,
    Path(typed): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let domain = request.native_domain()?;
    let index = request.index()?;
    let limiter = &request.admin.limiter;
    let asked_tier = request.tier()?.map(|tier| &**domain.tier_names.get(tier));
    let ResolvedClient { subject, revoked_key } =
        request.resolve_client(&typed, Purpose::Look).await?;
    let client = Client::parse(&subject)?;
    let record = index.current_record(&subject);
    let is_asked = |key: &KeyHash| Some(key.short()) == request.parameters.revoked_key;
    let revoked_key = revoked_key.or_else(|| record.revoked.iter().copied().find(is_asked));
    let name = if let Client::Tenant(name) = client { Some(name) } else { None };
    let is_self_service = request.user.role == Role::SelfService;
    if is_self_service && name.is_none() {
        return Err(ApiError::new(StatusCode::FORBIDDEN, self_service::MAY_ONLY));
    }
    let baseline = Baseline::of(domain, Client::tenant_named(&subject), &record);
    let policy_entry = baseline.policy_entry.filter(|_| name.is_some());
    let calls_bring_tier = name.is_some() && baseline.tier.is_none() && !domain.tiers.is_empty();

    let recent = RecentCalls::read(&request, &subject).await;
    let can_read_recent = recent.is_ok();
    let recent = recent.unwrap_or_default();
    let (attributes, pinned) = (with_tier(recent.tier.as_deref()), PinnedTenant::default());
    let account = Account::new(limiter, domain, client, (&attributes, &pinned));
    let (limits, usage_error) = read_limits(&request, &account, &record).await;
    let is_listed = name.is_some_and(|name| index.is_listed(domain, name));
    let credits = name.and_then(|name| index.credits_of(name));
    let is_known = is_listed || credits.is_some() || recent.shows_activity(&record, &limits);
    let verdict = ClientVerdict::new(&Evidence {
        account: &account,
        subject: &subject,
        is_tenant: name.is_some(),
        is_known,
        forecast: account.forecast(limiter, &limits, &recent.refused).await,
        refusals: can_read_recent.then_some(&recent.refusals),
        has_samples: !recent.refused.is_empty(),
        was_refused_with_network: recent.refused.iter().any(|(call, _)| {
            let rule = domain.limit_names.find(&call.by).and_then(|it| domain.shared.get(it));
            rule.is_some_and(|rule| rule.shared_by().is_some())
        }),
    });
    let verdict = match revoked_key {
        Some(key) => verdict.for_revoked_key(domain, key),
        None => verdict,
    };
    let is_unseen = verdict.is_unseen();

    let preview = asked_tier.filter(|&tier| calls_bring_tier && Some(tier) != account.tier());
    let (attributes, pinned) = (with_tier(preview), PinnedTenant::default());
    let previewed = preview.map(|_| Account::new(limiter, domain, client, (&attributes, &pinned)));
    let limits = match &previewed {
        Some(previewed) => read_limits(&request, previewed, &record).await.0,
        None => limits,
    };
    let limits = limits.iter().filter(|_| !account.is_exempt());
    let limits = limits.filter(|limit| !is_self_service || self_service::may_see(limit));
    let limits = limits.map(|limit| {
        let baseline = Baseline { policy_entry, ..baseline };
        describe_limit(previewed.as_ref().unwrap_or(&account), limit, baseline, request.count())
    });
    let limits = limits.collect_vec();

    let has_tier = record.own_tier(domain).is_some();
    let is_brought =
        calls_bring_tier && recent.tier.is_some() && recent.tier.as_deref() == account.tier();
    let calendar = account.calendar();
    let usual = &domain.calendar;
    let unreadable =
        [usage_error.is_some().then_some("usage"), (!can_read_recent).then_some("refusals")];
    let call_tier = account.tier().filter(|_| recent.knows_tier);
    let call_tier = call_tier.and_then(|tier| domain.tier_names.find(tier));
    let mut notes = notes(&record, baseline.or_tier(call_tier));
    let balances = credits.iter().flat_map(|entry| &entry.record.balances);
    notes.extend(balances.filter_map(|it| idle_credits(it, baseline.or_tier(call_tier))));
    notes.extend(usage_error.map(|error| format!("Its usage cannot be read: {error}.")));
    let description = json!({
        "client": subject,
        "is_tenant": name.is_some(),
        "is_listed": is_listed,
        "is_removable": record != record.without_tenant(),
        "verdict": verdict,
        "revoked_key": revoked_key.map(KeyHash::short),
        "similar": if is_unseen { request.similar_tenants(&subject).await? } else { Vec::new() },
        "tier": {
            "value": account.tier(),
            "from": if is_brought { "calls" } else { source(has_tier, policy_entry.is_some()) },
        },
        "calls_bring_tier": calls_bring_tier,
        "preview_tier": preview,
        "timezone": {
            "value": calendar.zone.iana_name().unwrap_or("UTC"),
            "from": source(record.timezone.is_some(), calendar.zone != usual.zone),
        },
        "cycle_day": {
            "value": calendar.cycle_day,
            "from": source(record.cycle_day.is_some(), calendar.cycle_day != usual.cycle_day),
        },
        "keys": keys(domain, &record, policy_entry),
        "limits": limits,
        "overrides": of_overrides(domain, &subject, &record),
        "blocks": blocks(domain, &index, client, &account),
        "refusals": recent.refusals[..recent.refusals.len().min(MAX_REFUSAL_ROWS)],
        "unreadable": unreadable.into_iter().flatten().collect_vec(),
        "notes": notes,
    });
    Ok(Json(if is_self_service { self_service::view_of(description) } else { description }))
}

/// Lists the client's own blocks, those of the networks that it lies in, and those of its tier
/// unless it is on the `allow` list.
fn blocks(
    domain: &Domain,
    index: &TenantIndex,
    client: Client<'_>,
    account: &Account<'_>,
) -> Vec<Value> {
    let tier = account.tier().filter(|_| !account.is_exempt());
    let blocks = index.blocking(client, &[], tier).flat_map(|entry| {
        let blocks = index.current_record(&entry.subject).blocks.into_iter();
        blocks.map(move |block| of_block(domain, &entry.subject, &block))
    });
    blocks.collect()
}

/// Lists the tenant's keys in the directory and the policy, and those that it has revoked.
fn keys(domain: &Domain, record: &DirectoryRecord, policy_entry: Option<&Tenant>) -> Vec<Value> {
    let in_policy = policy_entry.into_iter().flat_map(|tenant| {
        domain.keys.iter().filter(|(_, key)| *key.tenant == *tenant.name).map(|(hash, _)| hash)
    });
    let in_policy = in_policy.sorted_by_key(|key| key.0);
    let keys = record.keys.iter().chain(in_policy).chain(&record.revoked).unique().map(|key| {
        let from = source(record.keys.contains(key) || !domain.keys.contains_key(key), true);
        json!({
            "key": key.to_string(),
            "from": from,
            "revoked": record.revoked.contains(key),
            "attributes": attributes(domain, record, *key),
            "self_service": record.attributes_of(*key).is_some_and(|it| it.self_service),
        })
    });
    keys.collect()
}

/// Gives a key's attributes in the policy and the directory, with the hash in place of a secret.
fn attributes(domain: &Domain, record: &DirectoryRecord, key: KeyHash) -> BTreeMap<String, String> {
    let in_policy = domain.keys.get(&key).into_iter().flat_map(|key| &key.attributes);
    let in_policy = in_policy.map(|(name, text)| {
        let name = name.to_ascii_lowercase();
        let shown =
            PerValue { attribute: &name, text, form: ValueForm::Exact }.shown(domain).into_owned();
        (name, shown)
    });
    in_policy
        .chain(record.attributes_of(key).into_iter().flat_map(|it| it.attributes.clone()))
        .collect()
}

/// Tells of credits that the tenant cannot spend.
fn idle_credits(balance: &Balance, baseline: Baseline<'_>) -> Option<String> {
    let Balance { limit, notation, credited, .. } = balance;
    let credits = notation.show_signed(*credited);
    match balance.rule_in(baseline) {
        None => Some(format!(
            "Its credits of {credits} to `{limit}` are set aside, since it now has no such balance \
             with the same meter and decimals. What it has used of them still counts."
        )),
        Some(_) if *credited < 0 => Some(format!(
            "Its credits to `{limit}` add up to {credits}, which its next credits pay off first."
        )),
        Some(_) => None,
    }
}

/// Says which parts of the record have no effect, and why.
fn notes(record: &DirectoryRecord, baseline: Baseline<'_>) -> Vec<String> {
    let Baseline { domain, policy_entry, .. } = baseline;
    let lost_tier =
        record.tier.iter().filter(|tier| domain.tier_names.find(tier).is_none()).map(|tier| {
            let instead = if policy_entry.is_some() {
                "the one that the policy gives it"
            } else {
                "the default tier"
            };
            format!("The policy no longer has its tier `{tier}`, so it gets {instead}.")
        });
    let applied = record.overrides.iter().zip(baseline.apply(&record.overrides).effects);
    let idle = applied.filter_map(|(it, rule)| {
        Some(format!("The override of {} has no effect, since {}.", it.target, rule.err()?.cause()))
    });
    lost_tier.chain(idle).collect()
}
