//! What the pattern of an endpoint has between two slashes.

use std::ops::Range;

use super::{attribute, path::normalize_segment, problem::Mistake};

#[derive(Debug, PartialEq, Eq)]
pub enum Segment {
    Literal(Box<str>),
    /// It matches one segment, and has a `*` or a `{name}`, alone or with text.
    One(Template),
    /// `**` matches any number of segments.
    Many,
}

/// Text with wildcards in it, such as `{model}:generate` or `login.*`.
#[derive(Debug, PartialEq, Eq)]
pub struct Template {
    /// There is at least one wildcard, and text lies between any two.
    wildcards: Vec<Wildcard>,
    end: Box<str>,
}

/// A `*`, which matches any text, or a `{name}`, which matches any that is not empty.
#[derive(Debug, PartialEq, Eq)]
struct Wildcard {
    text_before: Box<str>,
    name: Option<Box<str>>,
}

impl Segment {
    pub fn parse(segment: &str) -> Result<Self, Mistake> {
        let mistake = |cause: &str, suggestion: &str| {
            Err(Mistake::new(format!("`{segment}` {cause}"), suggestion))
        };
        match segment {
            "**" => return Ok(Self::Many),
            "." | ".." => {
                return mistake("never appears in a path once it is normalised", "remove it");
            }
            _ if segment.starts_with(':') => {
                let suggestion = format!("write `{{{}}}`, or %3A for a colon", &segment[1..]);
                return mistake("looks like a parameter", &suggestion);
            }
            _ => {}
        }

        let is_in_name = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
        let (mut wildcards, mut rest) = (Vec::new(), segment);
        while let Some(start) = rest.find(['*', '{', '}']) {
            let (text, wildcard) = rest.split_at(start);
            let named = wildcard.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let name;
            (name, rest) = match (wildcard.strip_prefix('*'), named) {
                (Some(after), _) => (None, after),
                (_, Some((name, _))) if attribute::is_reserved(name) => {
                    return mistake(
                        "would let a caller set that attribute through the path",
                        &format!("give it another name, like `{{{name}_id}}`"),
                    );
                }
                (_, Some((name, after))) if !name.is_empty() && name.chars().all(is_in_name) => {
                    (Some(name.into()), after)
                }
                _ => {
                    return mistake(
                        "has a brace that is not part of a `{name}`",
                        "a name has only letters, digits, - and _, like `{report_id}`",
                    );
                }
            };
            if text.is_empty() && !wildcards.is_empty() {
                return mistake(
                    "has two wildcards with no text between them",
                    "keep one of the two; `**` must be a whole segment",
                );
            }
            wildcards.push(Wildcard { text_before: normalize_segment(text).into(), name });
        }
        let end = normalize_segment(rest).into();
        Ok(if wildcards.is_empty() {
            Self::Literal(end)
        } else {
            Self::One(Template { wildcards, end })
        })
    }
}

impl Template {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.wildcards.iter().filter_map(|wildcard| wildcard.name.as_deref())
    }

    /// Matches a segment of a path, and tells `capture` where the value of each name lies in it,
    /// last first. It works from the right and never goes back, so earlier wildcards take the most.
    pub fn matches<'a>(
        &'a self,
        segment: &str,
        mut capture: impl FnMut(&'a str, Range<usize>),
    ) -> Option<()> {
        let mut rest = segment.strip_suffix(&*self.end)?;
        for (place, Wildcard { text_before, name }) in self.wildcards.iter().enumerate().rev() {
            // A name needs the last character for itself.
            let room = if name.is_some() { &rest[..rest.char_indices().last()?.0] } else { rest };
            let start = match place {
                0 => room.starts_with(&**text_before).then_some(0)?,
                _ => room.rfind(&**text_before)?,
            };
            if let Some(name) = name {
                capture(name, start + text_before.len()..rest.len());
            }
            rest = &rest[..start];
        }
        Some(())
    }
}
