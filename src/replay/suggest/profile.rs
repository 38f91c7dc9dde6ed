//! Measures what each client uses, in its tier and on each endpoint.

use foldhash::HashMap;
use itertools::Itertools;

use super::usage::{UsageRecorder, UsageStats};
use crate::{
    decision::{Intent, offline::Identity},
    policy::Domain,
    replay::log::Log,
};

/// What one client used in one tier, or on one endpoint.
#[derive(Clone)]
pub struct Member {
    pub client: String,
    pub usage: UsageStats,
}

/// The clients of each tier and endpoint, by its number. Each list is sorted by name.
pub struct UsageProfile {
    pub tiers: Vec<Vec<Member>>,
    pub endpoints: Vec<Vec<Member>>,
}

impl UsageProfile {
    pub fn new(log: &Log, domain: &Domain) -> anyhow::Result<Self> {
        let tiers = domain.tiers.len();
        // A client has a recorder for each group. The tiers are numbered first, then the endpoints.
        let mut clients: HashMap<Box<str>, Vec<(usize, UsageRecorder)>> = HashMap::default();
        log.each_chunk("measuring", |chunk| {
            for (at, call) in &chunk.calls {
                let Intent::Ask(ask) = &call.intent else { continue };
                let Identity { client, tier, endpoint } = Identity::of(domain, call);
                let name = client.shown();
                let recorders = match clients.get_mut(&*name) {
                    Some(recorders) => recorders,
                    None => clients.entry(name.into()).or_default(),
                };
                for group in tier.into_iter().chain(endpoint.map(|number| tiers + number)) {
                    let index = recorders
                        .iter()
                        .position(|(other, _)| *other == group)
                        .unwrap_or_else(|| {
                            recorders.reserve_exact(1);
                            recorders.push((group, UsageRecorder::default()));
                            recorders.len() - 1
                        });
                    recorders[index].1.add(*at, ask.hits.unwrap_or(0));
                }
            }
            Ok(())
        })?;

        let mut groups = vec![Vec::new(); tiers + domain.endpoints.names.iter().len()];
        for (client, recorders) in clients.into_iter().sorted_unstable_by(|a, b| a.0.cmp(&b.0)) {
            for (group, recorder) in recorders {
                groups[group].push(Member { client: client.to_string(), usage: recorder.finish() });
            }
        }
        let endpoints = groups.split_off(tiers);
        Ok(Self { tiers: groups, endpoints })
    }
}
