//! Traffic like that of a real API, and the policy that goes with it.
//!
//! Tenants call with API keys, on ten endpoints that are matched by path. A few tenants make most
//! of the calls, by Zipf's law. One call in twenty comes from a tenant whose quota is used up, and
//! all calls share one pool.

use std::iter;

use itertools::Itertools;

/// The mix repeats after so many calls.
const CALLS: usize = 200_000;
const ENDPOINTS: usize = 10;
const REFUSED_PART: f64 = 0.05;
/// One tenant in so many has used up its quota.
const SPENT_EVERY: usize = 20;

pub fn policy(tenants: usize) -> String {
    let endpoints = (0..ENDPOINTS).map(|it| format!("  e{it}: GET /v1/kind{it}/{{id}}"));
    let tenants = (0..tenants).map(|number| {
        let tier = if is_spent(number) { "spent" } else { "standard" };
        format!("  tenant-{number}: {{ tier: {tier}, keys: [{}] }}", api_key(number))
    });
    format!(
        "domain: api
endpoints:
{}
shared:
  pool: 100_000_000/min
default_tier: standard
tiers:
  standard:
    minute: 100_000_000/min
    daily: {{ quota: 1_000_000_000/day }}
  spent:
    minute: 100_000_000/min
    daily: {{ quota: 1/day }}
tenants:
{}",
        endpoints.format("\n"),
        tenants.format("\n")
    )
}

/// Lists the calls, each as a descriptor. They are the same in every run.
pub fn descriptors(tenants: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let call = || {
        let is_refused = random.f64() < REFUSED_PART;
        // With a uniform exponent, the chance of the tenant of rank n falls as 1/n.
        let mut ranks = iter::repeat_with(|| (tenants as f64).powf(random.f64()) as usize - 1);
        let tenant = ranks.find(|&number| is_spent(number) == is_refused).unwrap_or_default();
        let (key, endpoint, id) = (api_key(tenant), random.usize(..ENDPOINTS), random.u32(..));
        format!("api_key={key},method=GET,path=/v1/kind{endpoint}/{id}")
    };
    iter::repeat_with(call).take(CALLS).collect()
}

/// The fewest tenants with which some are spent and some are not.
pub const MIN_TENANTS: usize = 2 * SPENT_EVERY;

fn is_spent(tenant: usize) -> bool {
    tenant % SPENT_EVERY == SPENT_EVERY - 1
}

fn api_key(tenant: usize) -> String {
    format!("sk-live-{tenant:032}")
}
