//! YAML as a tree that remembers its lines. Every scalar stays the text that was typed, so that
//! a tenant named `010` or a version `1.10` is not taken for a number.

mod join;

use std::{borrow::Cow, fmt, path::Path};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

pub use self::join::Joining;
use super::problem::{Mistake, Problem, ProblemLog};

/// A file may have this many nodes once its aliases are expanded. A tenant with a tier and a key
/// takes about eight.
const MAX_NODES: usize = 10_000_000;

/// A value in a file, with the log that its mistakes go to. A method that gives None has logged
/// why.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree<'a>,
    document: &'a Document<'a>,
}

/// One YAML document, or several that have been joined into one.
pub struct Document<'a> {
    root: Tree<'a>,
    files: &'a [SourceFile<'a>],
}

/// A file's text, with the log of its mistakes.
struct SourceFile<'a> {
    text: &'a str,
    problems: ProblemLog,
}

/// A value with the file and the line that it is on.
struct Tree<'a> {
    /// This is an index into the document's `files`.
    file: u32,
    line: u32,
    value: YamlValue<'a>,
}

enum YamlValue<'a> {
    Empty,
    Text(Cow<'a, str>),
    /// A scalar that YAML reads as a number or a boolean, by its place in the source.
    Typed(std::ops::Range<usize>),
    List(Vec<Tree<'a>>),
    Map(Vec<(Tree<'a>, Tree<'a>)>),
}

/// Hands the documents of these files, each a path and its text, to `read`. Returns the problems and
/// the warnings that were found. A file with no document has the mistake `if_empty`.
///
/// If a file is not YAML, none is read, since the others may need the names that it defines.
pub fn read_files<'a>(
    files: impl IntoIterator<Item = (&'a Path, &'a str)>,
    if_empty: fn() -> Mistake,
    read: impl FnOnce(Vec<Document<'_>>),
) -> (Vec<Problem>, Vec<Problem>) {
    let open = |(path, text)| SourceFile { text, problems: ProblemLog::new(path) };
    let files: Vec<SourceFile> = files.into_iter().map(open).collect();
    let (mut documents, mut are_all_yaml) = (Vec::new(), true);
    for (index, file) in (0..).zip(&files) {
        let Some(trees) = parse(file.text, &file.problems) else {
            are_all_yaml = false;
            continue;
        };
        if trees.is_empty() {
            file.problems.add(1, if_empty);
        }
        for mut root in trees {
            root.set_file(index);
            documents.push(Document { root, files: &files });
        }
    }
    if are_all_yaml {
        read(documents);
    }
    let (problems, warnings): (Vec<_>, Vec<_>) =
        files.iter().map(|file| file.problems.finish()).unzip();
    (problems.concat(), warnings.concat())
}

impl Document<'_> {
    pub fn root(&self) -> Node<'_> {
        Node { tree: &self.root, document: self }
    }
}

impl Tree<'_> {
    /// Calls itself for each level. The parser has bounded the depth.
    fn set_file(&mut self, file: u32) {
        self.file = file;
        match &mut self.value {
            YamlValue::List(items) => items.iter_mut().for_each(|item| item.set_file(file)),
            YamlValue::Map(entries) => {
                for (key, value) in entries {
                    key.set_file(file);
                    value.set_file(file);
                }
            }
            YamlValue::Empty | YamlValue::Text(_) | YamlValue::Typed(_) => {}
        }
    }
}

/// Gives the documents of a file. If it is not YAML, this reports the cause and gives None.
fn parse<'a>(source: &'a str, problems: &ProblemLog) -> Option<Vec<Tree<'a>>> {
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
            problems.add(line, || explain(&error, source));
        })
        .ok()
}

/// Turns the parser's error into a mistake, with a guess at its cause.
fn explain(error: &serde_saphyr::Error, source: &str) -> Mistake {
    let cause = error.render_with_formatter(&UserMessageFormatter);
    if cause.contains("duplicate") {
        // The message leaves out the key's name, which could be an API key.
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

    fn file(self) -> &'a SourceFile<'a> {
        &self.document.files[self.tree.file as usize]
    }

    pub fn path(self) -> &'a Path {
        self.file().problems.file()
    }

    pub fn line(self) -> u64 {
        self.tree.line.into()
    }

    /// Names the node's file and line, as in `weir.yaml:7`.
    fn place(self) -> String {
        format!("{}:{}", self.path().display(), self.line())
    }

    /// Says where a section of this node's document has a name, as in ` (a.yaml:7)`. It is empty if
    /// that is in the node's own file.
    pub fn place_of(self, [section, name]: [&str; 2]) -> String {
        let entry = self.document.root().find(section).and_then(|section| section.value.find(name));
        let key = entry.map(|entry| entry.key).filter(|key| key.tree.file != self.tree.file);
        key.map(|key| format!(" ({})", key.place())).unwrap_or_default()
    }

    /// Finds a map's entry whatever its letter case, and reports nothing.
    pub fn find(self, name: &str) -> Option<Entry<'a>> {
        let YamlValue::Map(entries) = &self.tree.value else { return None };
        entries.iter().find_map(|(key, value)| {
            let (key, value) = (self.child(key), self.child(value));
            Some(Entry { name: key.as_text().filter(|_| key.is_word(name))?, key, value })
        })
    }

    /// Reports a mistake at this node's line, and gives None for the reader to return.
    pub fn reject<T>(self, mistake: impl FnOnce() -> Mistake) -> Option<T> {
        self.file().problems.add(self.line(), mistake);
        None
    }

    /// Gives the result's value, or reports its mistake at this node's line.
    pub fn check<T>(self, result: Result<T, Mistake>) -> Option<T> {
        result.map_or_else(|mistake| self.reject(|| mistake), Some)
    }

    /// Reports a mistake at this node's line.
    pub fn complain(self, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.file().problems.add(self.line(), || Mistake::new(cause, suggestion));
    }

    /// Reports something that has no effect, and does not keep the policy from loading.
    pub fn warn(self, cause: String, suggestion: String) {
        self.file().problems.warn(self.line(), Mistake::new(cause, suggestion));
    }

    /// Counts the problems that have been found in the whole file.
    pub fn problems_so_far(self) -> usize {
        self.file().problems.problems_so_far()
    }

    pub fn is_list(self) -> bool {
        matches!(self.tree.value, YamlValue::List(_))
    }

    /// Says whether this is a number or a boolean, with no quotes.
    pub fn is_typed(self) -> bool {
        matches!(self.tree.value, YamlValue::Typed(_))
    }

    pub fn is_empty(self) -> bool {
        matches!(self.tree.value, YamlValue::Empty)
    }

    pub fn is_map(self) -> bool {
        matches!(self.tree.value, YamlValue::Map(_))
    }

    pub fn is_word(self, word: &str) -> bool {
        self.as_text().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    /// Gives a single value as it stands, and reports nothing.
    pub fn as_text(self) -> Option<&'a str> {
        match &self.tree.value {
            YamlValue::Text(text) => Some(text),
            YamlValue::Typed(range) => self.file().text.get(range.clone()),
            _ => None,
        }
    }

    /// Gives a single value, trimmed. `example` shows the user what belongs here, if something else
    /// is.
    pub fn text(self, example: &str) -> Option<&'a str> {
        let text = self.as_text().map(str::trim).filter(|text| !text.is_empty());
        text.or_else(|| self.expected("a single value", example))
    }

    /// Gives a single value with any spaces that quotes have kept. It may be empty.
    pub fn verbatim(self, example: &str) -> Option<&'a str> {
        self.as_text().or_else(|| self.expected("a single value", example))
    }

    /// Reads true or false, in any of their usual spellings.
    pub fn switch(self) -> Option<bool> {
        self.parse("true", |word| match &*word.to_lowercase() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(Mistake::unknown("choice", word, ["true", "false"])),
        })
    }

    /// Reads a single value with `parse`, and reports its mistake if it has one.
    pub fn parse<T>(
        self,
        example: &str,
        parse: impl FnOnce(&'a str) -> Result<T, Mistake>,
    ) -> Option<T> {
        self.check(parse(self.text(example)?))
    }

    /// Gives a list's items. A single value is a list of one, and nothing is a list of none.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        let items = match &self.tree.value {
            YamlValue::Empty => &[],
            YamlValue::List(items) => &items[..],
            _ => std::slice::from_ref(self.tree),
        };
        items.iter().map(move |item| self.child(item))
    }

    /// Gives a map's names and values. Nothing is a map of none.
    pub fn entries(self, example: &str) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let entries = match &self.tree.value {
            YamlValue::Empty => &[],
            YamlValue::Map(entries) => &entries[..],
            _ => self.expected("names with values", example).unwrap_or_default(),
        };
        entries.iter().filter_map(move |(key, value)| {
            let key = self.child(key);
            Some(Entry { name: key.text("name: value")?, key, value: self.child(value) })
        })
    }

    /// Gives the values of the `known` keys, in their order and whatever their letter case. Any
    /// other key is a mistake.
    pub fn fields<const N: usize>(self, example: &str, known: [&str; N]) -> [Option<Self>; N] {
        self.pick(example, known, |Entry { name, key, .. }| {
            key.reject::<()>(|| Mistake::unknown("key", name, known));
        })
    }

    /// Does as `fields` does, where a stray word may well be an API key. An unknown key is named
    /// only if it is nearly a known one, or `is_harmless`.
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

    /// Does as `fields` does, but hands each other entry to `unknown`.
    pub fn pick<const N: usize>(
        self,
        example: &str,
        known: [&str; N],
        unknown: impl Fn(Entry<'a>),
    ) -> [Option<Self>; N] {
        let mut values = [None; N];
        for entry @ Entry { name, key, value } in self.entries(example) {
            let is_named = |other: &&str| other.eq_ignore_ascii_case(name);
            if let Some(index) = known.iter().position(is_named) {
                if values[index].replace(value).is_some() {
                    key.complain(
                        format!("`{}` is given twice", known[index]),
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
            YamlValue::List(_) => "a list",
            YamlValue::Map(_) => "names with values",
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

/// One key of a map, with its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

impl<'de> Deserialize<'de> for Tree<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { mut value, defined, .. } = Spanned::<YamlValue>::deserialize(deserializer)?;
        if let YamlValue::Typed(range) = &mut value {
            *range =
                byte_range(defined).ok_or_else(|| de::Error::custom("put this value in quotes"))?;
        }
        Ok(Self { file: 0, line: defined.line() as u32, value })
    }
}

fn byte_range(location: Location) -> Option<std::ops::Range<usize>> {
    let start = location.span().byte_offset()? as usize;
    Some(start..start + location.span().byte_len()? as usize)
}

impl<'de> Deserialize<'de> for YamlValue<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! visit_typed {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok(YamlValue::Typed(0..0))
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = YamlValue<'de>;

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
        Ok(YamlValue::Empty)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(YamlValue::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(YamlValue::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(YamlValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(YamlValue::Map)
    }
}
