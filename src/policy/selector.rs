//! Picks some of the counters of a limit with `per`, by the values of their attributes.

use std::{borrow::Cow, fmt, sync::Arc};

use ipnet::IpNet;
use itertools::Itertools;

use super::{
    Domain, Glob, KeyHash, Mistake, NetworkSize, RequestPath, Rule,
    addresses::parse_subscriber,
    attribute::{ENDPOINT, METHOD, PATH, REMOTE_ADDRESS, TIER, is_secret, needed_for},
    check_name,
    key_hash::HASHED,
    lowercase,
    pairs::{parse_pairs, write_pairs},
    parse_key, parse_network,
};

/// A longer value is cut short where it is stored or shown.
const MAX_SHOWN_BYTES: usize = 256;

/// The value that one counter has for one attribute under its limit's `per`.
#[derive(Clone, Copy)]
pub struct PerValue<'a> {
    pub attribute: &'a str,
    pub text: &'a str,
    pub form: ValueForm,
}

/// What has been done to a value's text since the call brought it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueForm {
    Exact,
    /// It is from a path, and so has been put in lower case.
    Caseless,
    /// It is a secret, and has been replaced by `sha256:` and its hash.
    Hashed,
}

impl<'a> PerValue<'a> {
    /// Makes a value again from what `shown` gave.
    pub fn of_shown(domain: &Domain, attribute: &'a str, text: &'a str) -> Self {
        let form = if is_secret(attribute) {
            ValueForm::Hashed
        } else if domain.endpoints.captures(attribute) {
            ValueForm::Caseless
        } else {
            ValueForm::Exact
        };
        Self { attribute, text, form }
    }

    /// Gives the value as it may be stored and shown, which for a secret is its hash.
    pub fn shown(&self) -> Cow<'a, str> {
        if is_secret(self.attribute) {
            self.hashed()
        } else if self.text.len() > MAX_SHOWN_BYTES {
            let start = (0..=MAX_SHOWN_BYTES).rev().find_map(|end| self.text.get(..end));
            format!("{}…", start.unwrap_or_default()).into()
        } else {
            self.text.into()
        }
    }

    pub(super) fn hashed(&self) -> Cow<'a, str> {
        match self.form {
            ValueForm::Hashed => self.text.into(),
            _ => KeyHash::of(self.text.as_bytes()).to_string().into(),
        }
    }
}

/// What `where` asks of a counter, such as `model=large-*` or `model=large,project=web`. It holds
/// no secret in the clear.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(Arc<[Term]>);

/// What a selector asks of one attribute.
#[derive(Debug, PartialEq)]
struct Term {
    attribute: Box<str>,
    text: Box<str>,
    test: ValueTest,
}

#[derive(Debug, PartialEq)]
enum ValueTest {
    Equal,
    /// The term's text is the hash of the value.
    Secret,
    /// This has the pattern as it is written, and in lower case.
    Pattern(Box<[Glob; 2]>),
    Network(IpNet),
}

impl Term {
    fn new(name: &str, text: &str) -> Result<Self, Mistake> {
        let attribute = needed_for(check_name(name)?);
        if text.is_empty() {
            return Err(Mistake::new("`where` has an empty value", "write it like `project=web`"));
        }
        let (text, test) = match attribute {
            _ if is_secret(attribute) => (hash_of_secret(text)?.to_string(), ValueTest::Secret),
            _ if text.len() > MAX_SHOWN_BYTES => {
                let cause = format!("a value under `where` is longer than {MAX_SHOWN_BYTES} bytes");
                return Err(Mistake::new(cause, "write its start, and `*` for the rest"));
            }
            REMOTE_ADDRESS if !text.contains('*') => {
                let network = parse_subscriber(text)?.trunc();
                let is_host = network.addr().is_ipv4() && network.prefix_len() == 32;
                let text = if is_host { network.addr().to_string() } else { network.to_string() };
                (text, ValueTest::Network(network))
            }
            PATH if text.starts_with('/') => {
                Self::text_test(RequestPath::most_reduced(text).to_string())
            }
            TIER | ENDPOINT | METHOD | PATH => Self::text_test(text.to_lowercase()),
            _ => Self::text_test(text.to_owned()),
        };
        Ok(Self { attribute: attribute.into(), text: text.into(), test })
    }

    fn text_test(text: String) -> (String, ValueTest) {
        let patterns = || Box::new([Glob::new(&text), Glob::new(&text.to_lowercase())]);
        let test =
            if text.contains('*') { ValueTest::Pattern(patterns()) } else { ValueTest::Equal };
        (text, test)
    }

    fn accepts(&self, value: &PerValue<'_>) -> bool {
        let is_caseless = value.form == ValueForm::Caseless;
        *self.attribute == *needed_for(value.attribute)
            && match &self.test {
                ValueTest::Equal => {
                    *self.text == *value.text
                        || is_caseless && lowercase(&self.text) == lowercase(value.text)
                }
                ValueTest::Secret => *self.text == *value.hashed(),
                ValueTest::Pattern(patterns) => {
                    patterns[0].matches(value.text)
                        || is_caseless && patterns[1].matches(&lowercase(value.text))
                }
                ValueTest::Network(network) => {
                    parse_network(value.text).is_ok_and(|counted| network.contains(&counted))
                }
            }
    }
}

fn hash_of_secret(text: &str) -> Result<KeyHash, Mistake> {
    if text.contains('*') {
        return Err(Mistake::new(
            "a secret is kept only as its hash, so `where` takes no `*` in it",
            "write the whole value, or `sha256:` and its hash",
        ));
    }
    let is_hashed = lowercase(text).starts_with(HASHED);
    if is_hashed { parse_key(text) } else { Ok(KeyHash::of(text.as_bytes())) }
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let pairs = parse_pairs(text)?;
        let mut terms: Vec<Term> =
            pairs.iter().map(|(name, text)| Term::new(name, text)).try_collect()?;
        if terms.is_empty() {
            return Err(Mistake::new("`where` is empty", "write it like `project=web`"));
        }
        terms.sort_by(|one, other| one.attribute.cmp(&other.attribute));
        Ok(Self(terms.into()))
    }

    /// Checks that the selector can pick counters of this rule.
    pub fn check(&self, rule: &Rule, domain: &Domain) -> Result<(), Mistake> {
        let (name, per) = (&rule.name, &rule.options.per);
        if per.is_empty() {
            return Err(Mistake::new(
                format!("`{name}` has no `per`, so it has no values for `where` to pick"),
                "give the limit `per`, like `per: [project]`, or leave out `where`",
            ));
        }
        for Term { attribute, text, test } in &*self.0 {
            let names = || per.iter().map(|name| needed_for(name));
            if !names().contains(&&**attribute) {
                return Err(Mistake::new(
                    format!("`where` names an attribute that `{name}` does not have under `per`"),
                    format!("use `{}`", names().join("` or `")),
                ));
            }
            let known = match (&**attribute, test) {
                (TIER, ValueTest::Equal) => &domain.tier_names,
                (ENDPOINT, ValueTest::Equal) => &domain.endpoints.names,
                (_, &ValueTest::Network(network)) if !holds_a_counter(network, rule) => {
                    return Err(Mistake::new(
                        format!("`{text}` is only a part of what `{name}` counts together"),
                        "write the whole network, or a wider one",
                    ));
                }
                _ => continue,
            };
            known.find(text).ok_or_else(|| Mistake::unknown(attribute, text, known.iter()))?;
        }
        Ok(())
    }

    /// Says whether each of its attributes has a value among these that it accepts.
    pub fn matches(&self, values: &[PerValue<'_>]) -> bool {
        self.0.iter().all(|term| values.iter().any(|value| term.accepts(value)))
    }

    /// Says whether it asks for this value, whatever it asks of other attributes.
    pub fn accepts(&self, value: &PerValue<'_>) -> bool {
        self.0.iter().any(|term| term.accepts(value))
    }

    /// Gives its terms as if they were values. A selector that matches those picks every counter
    /// that this one does, since only a `*` matches a `*`.
    pub fn as_values(&self, domain: &Domain) -> Vec<PerValue<'_>> {
        self.0.iter().map(|term| PerValue::of_shown(domain, &term.attribute, &term.text)).collect()
    }

    /// Gives the one value that it accepts for this name under `per`, if there is only one.
    pub fn only_value(&self, name: &str) -> Option<String> {
        let term = self.0.iter().find(|term| *term.attribute == *needed_for(name))?;
        match (&term.test, NetworkSize::of(name)) {
            (ValueTest::Equal | ValueTest::Secret, _) => Some(term.text.to_string()),
            (ValueTest::Pattern(_), _) => None,
            (&ValueTest::Network(network), Some(size)) => {
                size.is_size_of(network).then(|| network.to_string())
            }
            (&ValueTest::Network(network), None) => {
                NetworkSize::OF_CLIENT.is_size_of(network).then(|| term.text.to_string())
            }
        }
    }

    /// Gives a rank that is higher for a selector that picks fewer counters.
    pub fn narrowness(&self) -> (usize, usize, usize) {
        let extent = |term: &Term| match term.test {
            ValueTest::Equal | ValueTest::Secret => 0,
            ValueTest::Pattern(_) => term.text.replace('*', "").len(),
            ValueTest::Network(network) => network.prefix_len().into(),
        };
        (self.exact_values().count(), self.0.len(), self.0.iter().map(extent).sum())
    }

    /// Gives the texts of the terms that accept one value, and whether each is a secret's hash.
    pub(super) fn exact_values(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_exact = |term: &&Term| matches!(term.test, ValueTest::Equal | ValueTest::Secret);
        self.0.iter().filter(is_exact).map(|term| (&*term.text, term.test == ValueTest::Secret))
    }
}

/// Says whether the network is at least as wide as the addresses that the rule counts together.
fn holds_a_counter(network: IpNet, rule: &Rule) -> bool {
    let size = rule.options.network_size().unwrap_or(NetworkSize::OF_CLIENT);
    network.contains(&size.around(network.addr()))
}

/// Writes the selector as `parse` reads it. Selectors that are alike have the same text.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&write_pairs(self.0.iter().map(|term| (&term.attribute, &term.text))))
    }
}
