//! Limits, tenants and usage that several regions share, each on its own Redis.

mod counters;
mod directory;
mod joining;
mod partition;

use crate::support::regions::Network;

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
  strict: { quota: 90/month, on_store_failure: deny, match: { case: strict } }
  credits: { balance: images, match: { case: images } }
shared:
  pool: 100000/hour";

/// Starts the regions' Redis servers, which give Weir only the rights that the manual lists.
async fn network(regions: usize) -> Network {
    let manual = include_str!("../../../docs/guides/redis.md");
    let usual = manual[manual.find("~weir:*").unwrap()..].split("```").next().unwrap();
    let further = manual.split("(regions.md) also need `").nth(1).unwrap().split('`').next();
    let rules = format!("-@all resetkeys {}{}", usual.replace('\n', " "), further.unwrap());
    let network = Network::start(regions).await;
    network.servers.iter().for_each(|server| server.tell(&format!("ACL SETUSER default {rules}")));
    network
}
