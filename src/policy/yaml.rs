//! YAML as a tree that remembers its lines. Every scalar stays the text that was typed, so that
//! a tenant named `010` or a version `1.10` is not taken for a number.

use std::{borrow::Cow, fmt, path::Path};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::problem::{Mistake, Problem, Report};

/// Also after aliases are expanded. A tenant with a tier and a key takes about eight.
const MAX_NODES: usize = 10_000_000;

/// A value in a file, with the report that its mistakes go to.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree<'a>,
    source: &'a str,
    report: &'a Report,
}

/// One document of a file.
struct Tree<'a> {
    line: u64,
    value: Value<'a>,
}

enum Value<'a> {
    Empty,
    Text(Cow<'a, str>),
    /// A scalar that YAML reads as a number or a boolean, by its place in the source.
    Typed(std::ops::Range<usize>),
    List(Vec<Tree<'a>>),
    Map(Vec<(Tree<'a>, Tree<'a>)>),
}

/// Hands each document of a file to `read`. Returns the problems and the warnings that were found.
pub fn read_documents(
    file: &Path,
    source: &str,
    mut read: impl FnMut(Node<'_>),
) -> (Vec<Problem>, Vec<Problem>) {
    let report = Report::new(file);
    let documents = parse(source, &report).unwrap_or_default();
    if documents.is_empty() && report.problems_so_far() == 0 {
        let suggestion = "begin it with a domain, like `domain: api`";
        report.add(1, || Mistake::new("this file holds no policy", suggestion));
    }
    for tree in &documents {
        read(Node { tree, source, report: &report });
    }
    report.finish()
}

/// Gives the documents of a file. If it is not YAML, this reports the cause and gives None.
fn parse<'a>(source: &'a str, report: &Report) -> Option<Vec<Tree<'a>>> {
    let options = serde_saphyr::options! {
        // A snippet could show an API key.
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_NODES },
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_aliases: MAX_NODES,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(source, options)
        .map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            report.add(line, || explain(&error, source));
        })
        .ok()
}

fn explain(error: &serde_saphyr::Error, source: &str) -> Mistake {
    let cause = error.render_with_formatter(&UserMessageFormatter);
    if cause.contains("duplicate") {
        // Without its name, which could be an API key.
        return Mistake::new("this line has a duplicate key", "keep one of the two, or rename one");
    }
    let suggestion = if error.budget_breach().is_some() {
        "split the policy into smaller files, or use fewer aliases"
    } else if source.contains('\u{a0}') {
        "the file holds no-break spaces, as text from a web page often does; make them plain spaces"
    } else if source.contains("```") {
        "remove the ``` lines that came along with the pasted text"
    } else {
        "check the indentation (spaces, not tabs) and brackets here, and put quotes around \
         a value that starts with * or holds { } , or \": \""
    };
    Mistake::new(format!("not valid YAML: {cause}"), suggestion)
}

impl<'a> Node<'a> {
    fn child(self, tree: &'a Tree<'a>) -> Self {
        Self { tree, ..self }
    }

    pub fn line(self) -> u64 {
        self.tree.line
    }

    pub fn reject<T>(self, mistake: impl FnOnce() -> Mistake) -> Option<T> {
        self.report.add(self.line(), mistake);
        None
    }

    /// Gives the result's value, or reports its mistake at this node's line.
    pub fn check<T>(self, result: Result<T, Mistake>) -> Option<T> {
        result.map_or_else(|mistake| self.reject(|| mistake), Some)
    }

    pub fn complain(self, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.report.add(self.line(), || Mistake::new(cause, suggestion));
    }

    pub fn warn(self, cause: String, suggestion: String) {
        self.report.warn(self.line(), Mistake::new(cause, suggestion));
    }

    /// In the whole file.
    pub fn problems_so_far(self) -> usize {
        self.report.problems_so_far()
    }

    pub fn is_list(self) -> bool {
        matches!(self.tree.value, Value::List(_))
    }

    /// A number or a boolean, with no quotes.
    pub fn is_typed(self) -> bool {
        matches!(self.tree.value, Value::Typed(_))
    }

    pub fn is_empty(self) -> bool {
        matches!(self.tree.value, Value::Empty)
    }

    pub fn is_map(self) -> bool {
        matches!(self.tree.value, Value::Map(_))
    }

    pub fn is_word(self, word: &str) -> bool {
        self.as_text().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    fn as_text(self) -> Option<&'a str> {
        match &self.tree.value {
            Value::Text(text) => Some(text),
            Value::Typed(place) => self.source.get(place.clone()),
            _ => None,
        }
    }

    /// `example` shows what belongs here.
    pub fn text(self, example: &str) -> Option<&'a str> {
        let text = self.as_text().map(str::trim).filter(|text| !text.is_empty());
        text.or_else(|| self.expected("a single value", example))
    }

    /// As `text`, with any spaces that quotes have kept. It may be empty.
    pub fn verbatim(self, example: &str) -> Option<&'a str> {
        self.as_text().or_else(|| self.expected("a single value", example))
    }

    pub fn switch(self) -> Option<bool> {
        self.parse("true", |word| match &*word.to_lowercase() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(Mistake::unknown("choice", word, ["true", "false"])),
        })
    }

    pub fn parse<T>(
        self,
        example: &str,
        parse: impl FnOnce(&'a str) -> Result<T, Mistake>,
    ) -> Option<T> {
        self.check(parse(self.text(example)?))
    }

    /// A list's items. A single value is a list of one, and nothing is a list of none.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        let items = match &self.tree.value {
            Value::Empty => &[],
            Value::List(items) => &items[..],
            _ => std::slice::from_ref(self.tree),
        };
        items.iter().map(move |item| self.child(item))
    }

    /// A map's names and values. Nothing is a map of none.
    pub fn entries(self, example: &str) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let entries = match &self.tree.value {
            Value::Empty => &[],
            Value::Map(entries) => &entries[..],
            _ => self.expected("names with values", example).unwrap_or_default(),
        };
        entries.iter().filter_map(move |(key, value)| {
            let key = self.child(key);
            Some(Entry { name: key.text("name: value")?, key, value: self.child(value) })
        })
    }

    /// The values of the `known` keys, in their order and whatever their letter case.
    pub fn fields<const N: usize>(self, example: &str, known: [&str; N]) -> [Option<Self>; N] {
        self.pick(example, known, |Entry { name, key, .. }| {
            key.reject::<()>(|| Mistake::unknown("key", name, known));
        })
    }

    /// As `fields`, where a stray word may well be an API key. An unknown key is named only if it
    /// is nearly a known one, or `is_harmless`.
    pub fn fields_among_secrets<const N: usize>(
        self,
        example: &str,
        known: [&str; N],
        is_harmless: impl Fn(Entry<'a>) -> bool,
    ) -> [Option<Self>; N] {
        self.pick(example, known, |entry @ Entry { name, key, .. }| {
            key.reject::<()>(|| {
                let is_near = |other: &&str| strsim::damerau_levenshtein(name, other) <= 2;
                if known.iter().any(is_near) || is_harmless(entry) {
                    return Mistake::unknown("key", name, known);
                }
                Mistake::new("unknown key", format!("use {}, like `{example}`", known.join(", ")))
            });
        })
    }

    /// As `fields`, with each other entry handed to `unknown`.
    pub fn pick<const N: usize>(
        self,
        example: &str,
        known: [&str; N],
        unknown: impl Fn(Entry<'a>),
    ) -> [Option<Self>; N] {
        let mut values = [None; N];
        for entry @ Entry { name, key, value } in self.entries(example) {
            let is_named = |other: &&str| other.eq_ignore_ascii_case(name);
            if let Some(place) = known.iter().position(is_named) {
                if values[place].replace(value).is_some() {
                    key.complain(
                        format!("`{}` is given twice", known[place]),
                        "keep one of the two",
                    );
                }
            } else {
                unknown(entry);
            }
        }
        values
    }

    fn expected<T>(self, what: &str, example: &str) -> Option<T> {
        let found = match &self.tree.value {
            Value::List(_) => "a list",
            Value::Map(_) => "names with values",
            _ if self.as_text().is_some_and(|text| !text.trim().is_empty()) => "a single value",
            _ => "nothing",
        };
        self.complain(
            format!("expected {what}, found {found}"),
            format!("write it like `{example}`"),
        );
        None
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

impl<'de> Deserialize<'de> for Tree<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { mut value, defined, .. } = Spanned::<Value>::deserialize(deserializer)?;
        if let Value::Typed(place) = &mut value {
            *place =
                byte_range(defined).ok_or_else(|| de::Error::custom("put this value in quotes"))?;
        }
        Ok(Self { line: defined.line(), value })
    }
}

fn byte_range(location: Location) -> Option<std::ops::Range<usize>> {
    let start = location.span().byte_offset()? as usize;
    Some(start..start + location.span().byte_len()? as usize)
}

impl<'de> Deserialize<'de> for Value<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! visit_typed {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok(Value::Typed(0..0))
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    visit_typed!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Empty)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Value::Map)
    }
}
