//! Lets Weir stand in for envoyproxy/ratelimit. All that is particular to that service lies here:
//! its configs in YAML and by xDS, its way of deciding and answering, its statistics and its
//! environment variables.
//!
//! Policy files or xDS resources come in, and a [`Policy`] goes out, in which each domain is either
//! in Weir's own format or in this one. For a domain in this format, a `ShouldRateLimit` request
//! comes in to a [`Decider`], and its response goes out. The rest of Weir keeps the counters, and
//! knows nothing of this folder but in `api`, `cases`, `server` and `cli`.

mod decision;
mod domain;
mod explain;
mod loader;
mod policy;
pub mod proto;
mod settings;
mod statistics;
mod subscription;
pub mod variables;

pub use self::{
    decision::{Decider, DescriptorError, OWN_LIMIT, answer_unlimited},
    domain::{DESCRIPTORS, DescriptorDomain, WIRE_UNITS},
    explain::explain,
    policy::{ActivePolicy, AnyDomain, Policy, changes},
    settings::FormatSettings,
    statistics::{
        Event, Statistics,
        statsd::{Statsd, StatsdSettings},
    },
    subscription::{Subscription, XdsSettings},
};
