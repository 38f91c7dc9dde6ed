//! Joins several documents into one, in which each value still knows its own file and line.

use std::mem;

use foldhash::HashMap;
use itertools::Itertools;

use super::{Document, Node, Tree, YamlValue};
use crate::policy::lowercase;

/// What becomes of a key that several documents have.
#[derive(Clone, Copy, PartialEq)]
pub enum Joining {
    /// That is a mistake.
    Never,
    /// All must write the value alike.
    Alike,
    /// The items of the lists are put together.
    Items,
    /// The entries of the maps are put together. Letter case does not tell their names apart.
    Entries,
    /// The same, but letter case tells their names apart.
    ExactEntries,
}

/// Tells how the values under a path of keys are joined. The keys are in lower case.
type JoiningByPath = fn(&[&str]) -> Joining;
/// A key with its value.
type Pair<'a> = (Tree<'a>, Tree<'a>);

impl Document<'_> {
    /// Joins maps that come from one call of `read_files`. The result does not depend on their
    /// order. It is None if there are none.
    pub fn join(mut parts: Vec<Self>, joining_at: JoiningByPath) -> Option<Self> {
        let roots = parts.iter_mut().map(|part| part.root.take()).collect();
        let mut whole = parts.into_iter().next()?;
        whole.root.value = Joiner { document: &whole, joining_at }.join_maps(&[], roots);
        Some(whole)
    }
}

impl<'a> Tree<'a> {
    fn take(&mut self) -> Self {
        Self { value: mem::replace(&mut self.value, YamlValue::Empty), ..*self }
    }

    fn into_items(self) -> Vec<Self> {
        match self.value {
            YamlValue::Empty => Vec::new(),
            YamlValue::List(items) => items,
            _ => vec![self],
        }
    }

    fn into_entries(self) -> Vec<Pair<'a>> {
        if let YamlValue::Map(entries) = self.value { entries } else { Vec::new() }
    }
}

struct Joiner<'d> {
    /// Its files are those of all the parts.
    document: &'d Document<'d>,
    joining_at: JoiningByPath,
}

impl Joiner<'_> {
    fn node<'n>(&'n self, tree: &'n Tree<'n>) -> Node<'n> {
        Node { tree, document: self.document }
    }

    fn name(&self, key: &Tree<'_>) -> String {
        self.node(key).as_text().unwrap_or_default().trim().to_owned()
    }

    /// Each map's entries keep their order. Those of different maps are interleaved by name, so
    /// that the names of the files play no part.
    fn join_maps<'a>(&self, path: &[&str], maps: Vec<Tree<'a>>) -> YamlValue<'a> {
        let named = |pair: Pair<'a>| (self.name(&pair.0), pair);
        let maps = maps.into_iter().map(|map| map.into_entries().into_iter().map(named));
        let maps = maps.map(Itertools::collect_vec).sorted_by(|one, other| {
            one.iter().map(|(name, _)| name).cmp(other.iter().map(|(name, _)| name))
        });

        let is_exact = (self.joining_at)(path) == Joining::ExactEntries;
        let mut groups: Vec<(String, Vec<Pair<'a>>)> = Vec::new();
        let mut places = HashMap::default();
        for (name, pair) in maps.kmerge_by(|one, other| one.0 < other.0) {
            let name = if is_exact { name } else { lowercase(&name).into_owned() };
            let place = *places.entry(name).or_insert_with_key(|name| {
                groups.push((name.clone(), Vec::new()));
                groups.len() - 1
            });
            groups[place].1.push(pair);
        }
        let join = |(name, pairs): (String, _)| self.join_pairs(&[path, &[&name]].concat(), pairs);
        YamlValue::Map(groups.into_iter().map(join).collect())
    }

    /// Makes one entry of all those that have the same path. There is at least one.
    fn join_pairs<'a>(&self, path: &[&str], mut pairs: Vec<Pair<'a>>) -> Pair<'a> {
        let mut values = pairs.iter().map(|(_, value)| self.node(value));
        let joining = match (self.joining_at)(path) {
            Joining::Entries | Joining::ExactEntries
                if !values.all(|value| value.is_map() || value.is_empty()) =>
            {
                Joining::Never
            }
            joining => joining,
        };
        match joining {
            _ if pairs.len() == 1 => {}
            Joining::Never | Joining::Alike => self.report_clashes(path, joining, &pairs),
            Joining::Items => {
                let items = pairs.iter_mut().flat_map(|(_, list)| list.take().into_items());
                pairs[0].1.value = YamlValue::List(items.collect());
            }
            Joining::Entries | Joining::ExactEntries => {
                let maps = pairs.iter_mut().map(|(_, map)| map.take()).collect();
                pairs[0].1.value = self.join_maps(path, maps);
            }
        }
        pairs.swap_remove(0)
    }

    fn report_clashes(&self, path: &[&str], joining: Joining, pairs: &[Pair<'_>]) {
        let mut pairs = pairs.iter().sorted_by_key(|(key, _)| (key.file, key.line));
        let Some((first_key, first_value)) = pairs.next() else { return };
        let (path, place) = (path.join("."), self.node(first_key).place());
        for (key, value) in pairs {
            if joining == Joining::Never {
                let cause = format!("`{path}` is also defined in {place}");
                self.node(key).complain(cause, "keep it in one of the two, or rename one");
            } else if self.name(value) != self.name(first_value) {
                let cause = format!("`{path}` is written `{}` in {place}", self.name(first_value));
                self.node(key).complain(cause, "write it the same way in both");
            }
        }
    }
}
