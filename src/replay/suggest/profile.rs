//! What each client uses, in its tier and on each endpoint.

use foldhash::HashMap;
use itertools::Itertools;

use super::usage::{Meter, Usage};
use crate::{
    decision::{Intent, offline::Identity},
    policy::Domain,
    replay::log::Log,
};

/// A client's part in a tier or an endpoint.
#[derive(Clone)]
pub struct Member {
    pub client: String,
    pub usage: Usage,
}

/// By the number of the tier or endpoint, and then by the client's name.
pub struct Profile {
    pub tiers: Vec<Vec<Member>>,
    pub endpoints: Vec<Vec<Member>>,
}

impl Profile {
    pub fn new(log: &Log, domain: &Domain) -> anyhow::Result<Self> {
        let tiers = domain.tiers.len();
        // A client's meters, each with its group: a tier, or after those an endpoint.
        let mut clients: HashMap<Box<str>, Vec<(usize, Meter)>> = HashMap::default();
        log.each_chunk("measuring", |chunk| {
            for (at, call) in &chunk.calls {
                let Intent::Ask(ask) = &call.intent else { continue };
                let Identity { client, tier, endpoint } = Identity::of(domain, call);
                let name = client.shown();
                let meters = match clients.get_mut(&*name) {
                    Some(meters) => meters,
                    None => clients.entry(name.into()).or_default(),
                };
                for group in tier.into_iter().chain(endpoint.map(|number| tiers + number)) {
                    let place = meters.iter().position(|it| it.0 == group).unwrap_or_else(|| {
                        meters.reserve_exact(1);
                        meters.push((group, Meter::default()));
                        meters.len() - 1
                    });
                    meters[place].1.add(*at, ask.hits.unwrap_or(0));
                }
            }
            Ok(())
        })?;

        let mut groups = vec![Vec::new(); tiers + domain.endpoints.names.iter().len()];
        for (client, meters) in clients.into_iter().sorted_unstable_by(|a, b| a.0.cmp(&b.0)) {
            for (group, meter) in meters {
                groups[group].push(Member { client: client.to_string(), usage: meter.finish() });
            }
        }
        let endpoints = groups.split_off(tiers);
        Ok(Self { tiers: groups, endpoints })
    }
}
