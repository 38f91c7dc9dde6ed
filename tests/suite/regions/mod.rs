//! Limits, tenants and usage that several regions share, each on its own Redis.

mod counters;
mod directory;
mod partition;

/// A busy machine is then no outage.
const PATIENT: [&str; 1] = ["--redis-timeout=20s"];

const POLICY: &str = "
default_tier: free
tiers: { free: {}, pro: {} }
limits:
  month: { quota: 3000/month, notify: 50% }
  hour: 100000/hour
  bucket: { rate: 1/hour, burst: 100000 }
  local: { quota: 100000/month, scope: region }
  tokens: { quota: 1000/month, meter: tokens }
  credits: { balance: images }
shared:
  pool: 100000/hour";
