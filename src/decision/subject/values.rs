//! The values of a call's attributes, as `match`, `except` and `per` see them.

use std::borrow::Cow;

use ipnet::IpNet;
use itertools::Itertools;

use super::Subject;
use crate::{
    directory::{Client, ClientNetwork},
    policy::{
        Condition, NetworkSize, RequestPath,
        attribute::{API_KEY, ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TENANT, TIER},
        lowercase, unwrap_ipv4,
    },
};

type Values<'a> = Vec<Cow<'a, str>>;

impl<'a> Subject<'a> {
    /// Whether the call or its key brings this attribute.
    pub fn has(&self, name: &str) -> bool {
        let of_key = self.values_of_key(name).chain(self.chosen_value(name));
        self.attributes.values(name).chain(of_key).next().is_some()
    }

    /// Whether the attribute comes from the call's path, and so is in lower case.
    pub fn is_captured(&self, name: &str) -> bool {
        self.captures.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    /// Whether the call meets the condition for some server's reading of its path.
    pub fn meets(&self, condition: &Condition) -> bool {
        let chosen = self.chosen_value(&condition.attribute);
        self.meets_by_trusted_values(condition)
            || chosen.is_some_and(|value| condition.accepts(value, false))
    }

    /// Whether the call meets the condition by values that its tenant has not chosen.
    fn meets_by_trusted_values(&self, condition: &Condition) -> bool {
        let (exact, caseless) = self.values(&condition.attribute);
        exact.iter().any(|value| condition.accepts(value, false))
            || caseless.iter().any(|value| condition.accepts(value, true))
    }

    /// Whether the call meets the condition however its path is read, as `except` requires.
    pub fn certainly_meets(&self, condition: &Condition) -> bool {
        let accepts = |value: &str| condition.accepts(value, true);
        match &*condition.attribute {
            ENDPOINT => self.is_certainly_at(|endpoint| {
                accepts(&lowercase(self.domain.endpoints.names.get(endpoint)))
            }),
            PATH => self.attributes.values(PATH).any(|path| {
                RequestPath::is_plain(path)
                    && RequestPath::readings(path)
                        .iter()
                        .all(|reading| accepts(&reading.to_string()))
            }),
            name if self.is_captured(name) => {
                self.doubtful_endpoints.is_empty()
                    && self.attributes.values(PATH).all(RequestPath::is_plain)
                    && self.meets_by_trusted_values(condition)
            }
            _ => self.meets_by_trusted_values(condition),
        }
    }

    /// Gives the values that `per` makes counters for, each once.
    pub fn counted_values(&self, name: &str) -> Values<'_> {
        let mut values: Values = match name {
            REMOTE_ADDRESS => self
                .addresses
                .iter()
                .map(|&address| ClientNetwork::from(address).to_string().into())
                .collect(),
            // Anyone can make up a key, and must not get a counter for each.
            API_KEY if matches!(self.client, Client::Address(_) | Client::Anonymous) => {
                Values::new()
            }
            PATH => {
                let paths = self.attributes.values(PATH).map(RequestPath::most_reduced);
                paths.map(|path| path.to_string().into()).collect()
            }
            ENDPOINT => self.endpoint_names().take(1).map(lowercase).collect(),
            _ => match NetworkSize::of(name) {
                Some(size) => self.networks(size).map(|it| it.to_string().into()).collect(),
                None => {
                    let (exact, caseless) = self.values(name);
                    let chosen = self.chosen_value(name).map(Cow::from);
                    exact.into_iter().chain(caseless).chain(chosen).collect()
                }
            },
        };
        values.sort_unstable();
        values.dedup();
        values
    }

    /// Gives the networks of this size that the call comes from, or the one that is looked up.
    pub fn networks(&self, size: NetworkSize) -> impl Iterator<Item = IpNet> {
        let looked_up = match self.client {
            Client::Network(network) if size.is_size_of(network) => Some(network),
            _ => None,
        };
        self.addresses.iter().map(move |&address| size.around(address)).chain(looked_up)
    }

    /// Gives an attribute's values in two lists: those whose letter case matters, and in lower case
    /// those whose case does not.
    fn values(&self, name: &str) -> (Values<'_>, Values<'_>) {
        let exact = |values| (values, Values::new());
        let caseless = |values| (Values::new(), values);
        let sent = self.attributes.values(name);
        match name {
            TENANT => exact(match self.client {
                Client::Tenant(name) => vec![name.into()],
                _ => Values::new(),
            }),
            API_KEY => exact(
                self.credential.iter().map(|credential| Cow::from(&*credential.key)).collect(),
            ),
            REMOTE_ADDRESS => {
                let both = self
                    .addresses
                    .iter()
                    .flat_map(|&address| [address, unwrap_ipv4(address)])
                    .dedup();
                caseless(both.map(|address| address.to_string().into()).collect())
            }
            TIER => caseless(self.tier_name().into_iter().map(lowercase).collect()),
            ENDPOINT => caseless(self.endpoint_names().map(lowercase).collect()),
            METHOD => caseless(sent.map(lowercase).collect()),
            PATH => caseless(
                sent.flat_map(RequestPath::readings)
                    .map(|reading| reading.to_string().into())
                    .collect(),
            ),
            _ => {
                let of_key: Values = self.values_of_key(name).map(Cow::from).collect();
                if !of_key.is_empty() {
                    return exact(of_key);
                }
                let captured =
                    self.captures.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
                (
                    sent.map(Cow::from).collect(),
                    captured.map(|(_, value)| Cow::from(&**value)).collect(),
                )
            }
        }
    }

    /// The values that operators give this attribute on the call's API key. The directory's takes
    /// the place of the policy's.
    fn values_of_key<'s>(&'s self, name: &str) -> impl Iterator<Item = &'s str> {
        let in_directory = self.value_in_directory(name, false);
        let keys = self.credential.iter().filter_map(|credential| credential.known);
        let in_policy = keys.flat_map(|key| &key.attributes);
        let in_policy = in_policy
            .filter(move |(other, _)| in_directory.is_none() && other.eq_ignore_ascii_case(name));
        in_policy.map(|(_, value)| &**value).chain(in_directory)
    }

    /// The value that the tenant has given this attribute on the call's API key. It counts beside
    /// the call's own, and never for `except`, so it can only add to the limits that a call meets.
    fn chosen_value(&self, name: &str) -> Option<&str> {
        self.value_in_directory(name, true)
    }

    fn value_in_directory(&self, name: &str, self_service: bool) -> Option<&str> {
        let attributes = self.credential.as_ref()?.attributes.as_ref();
        attributes.filter(|it| it.self_service == self_service)?.get(name)
    }
}
