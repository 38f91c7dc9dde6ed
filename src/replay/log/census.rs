//! What was read, and what could not be.

use std::collections::BTreeMap;

use anyhow::bail;
use itertools::Itertools;
use serde::Serialize;

use super::{Fields, Line, Unreadable};
use crate::{directory::parse_address, limit::Millis};

const MAX_SAMPLES: usize = 5;
const MAX_EXCERPT_CHARS: usize = 72;
/// A longer word could be a key.
const MAX_SHOWN_LETTERS: usize = 10;

#[derive(Clone, Serialize)]
pub struct Sample {
    pub file: String,
    pub line: u64,
    pub cause: String,
    /// With anything that could be a key masked.
    pub text: String,
}

pub struct Census {
    pub calls: u64,
    pub unreadable: u64,
    pub bad_amounts: u64,
    pub first: Millis,
    pub last: Millis,
    /// How many calls have a value, by place.
    pub filled: Vec<u64>,
    /// The first few of each file that has no readable line so far, and of the others.
    samples: BTreeMap<(usize, u64), (Unreadable, String)>,
    /// By file.
    has_calls: Vec<bool>,
}

impl Census {
    pub fn new(fields: &Fields, files: usize) -> Self {
        Self {
            calls: 0,
            unreadable: 0,
            bad_amounts: 0,
            first: Millis::MAX,
            last: 0,
            filled: vec![0; fields.names.len()],
            samples: BTreeMap::new(),
            has_calls: vec![false; files],
        }
    }

    pub fn count(&mut self, file: usize, line: &Line<'_>) {
        self.calls += 1;
        self.has_calls[file] = true;
        self.bad_amounts += u64::from(line.has_bad_amount);
        (self.first, self.last) = (self.first.min(line.time), self.last.max(line.time));
        for (count, value) in self.filled.iter_mut().zip(line.values) {
            *count += u64::from(!value.is_empty());
        }
    }

    pub fn reject(
        &mut self,
        (file, line): (usize, u64),
        cause: Unreadable,
        text: &[u8],
        keys: [&str; 2],
    ) {
        self.unreadable += 1;
        if self.samples.range((file, 0)..(file + 1, 0)).count() < MAX_SAMPLES {
            self.samples.insert((file, line), (cause, excerpt(text, keys)));
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.calls += other.calls;
        self.unreadable += other.unreadable;
        self.bad_amounts += other.bad_amounts;
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        self.filled.iter_mut().zip(other.filled).for_each(|(own, other)| *own += other);
        self.has_calls.iter_mut().zip(other.has_calls).for_each(|(own, other)| *own |= other);
        self.samples.extend(other.samples);
        self
    }

    /// Fails where the logs were not understood at all.
    pub fn check(&self, fields: &Fields, files: &[String]) -> anyhow::Result<()> {
        if let Some((file, cause)) = self.useless_file() {
            let samples = self.samples(Some(file), files);
            let samples =
                samples.iter().map(|it| format!("  line {}: {}: {}", it.line, it.cause, it.text));
            let help = match cause {
                Unreadable::NoTime | Unreadable::NotAccess => {
                    "give a log with one call on each line, as text, JSON or CSV with a header, plain \
                 or in gzip, or name the time's field with --time-field"
                }
                Unreadable::List => "put each call on a line of its own, as `jq -c '.[]'` does",
                Unreadable::BadTime => {
                    "say how times are written, like --time-format '%d/%m/%Y %H:%M:%S' for the day \
                 first, or name another field with --time-field"
                }
                Unreadable::NoClient => {
                    "name the client's field with --tenant-field, --key-field or --address-field"
                }
            };
            bail!(
                "no line of {} can be read\n{}\n  help: {help}",
                files[file],
                samples.format("\n")
            );
        }
        if self.calls == 0 {
            bail!("there is no call in {}", files.join(" or "));
        }
        if let Some((place, field)) =
            fields.chosen.iter().find(|(place, _)| self.filled[*place] == 0)
        {
            let name = &fields.names[*place];
            bail!(
                "no line has a usable `{field}`, the field named for {name}; check it against the log"
            );
        }
        Ok(())
    }

    /// The first file that has lines and no call, and why its last sample is none.
    fn useless_file(&self) -> Option<(usize, Unreadable)> {
        let &(file, _) = self.samples.keys().find(|(file, _)| !self.has_calls[*file])?;
        let samples = self.samples.range((file, 0)..(file + 1, 0)).take(MAX_SAMPLES);
        samples.last().map(|(_, (cause, _))| (file, *cause))
    }

    /// The first few unreadable lines, of one file or of all.
    pub fn samples(&self, of: Option<usize>, names: &[String]) -> Vec<Sample> {
        let samples = self.samples.iter().filter(|((file, _), _)| of.is_none_or(|of| of == *file));
        let sample = |(&(file, line), (cause, text)): (&(usize, u64), &(Unreadable, String))| {
            Sample { file: names[file].clone(), line, cause: cause.to_string(), text: text.clone() }
        };
        samples.take(MAX_SAMPLES).map(sample).collect()
    }
}

/// Nothing says where in a damaged line a key is, so only what cannot be one is shown.
fn excerpt(line: &[u8], keys: [&str; 2]) -> String {
    let line = String::from_utf8_lossy(&line[..line.len().min(16 * MAX_EXCERPT_CHARS)]);
    let keys = keys.into_iter().filter(|key| !key.is_empty());
    let line = keys.fold(line, |line, key| line.replace(key, "***").into());
    let runs = line.trim().chars().chunk_by(|&it| it.is_alphanumeric() || "._-+~%".contains(it));
    let runs = runs.into_iter().map(|(is_word, run)| {
        let run: String = run.collect();
        if is_word && could_be_secret(&run) { "***".to_owned() } else { run }
    });
    let masked: String = runs.collect();
    let mut shown = masked.chars().map(|it| if it.is_control() { ' ' } else { it });
    let start: String = shown.by_ref().take(MAX_EXCERPT_CHARS).collect();
    if shown.next().is_some() { start + "…" } else { start }
}

fn could_be_secret(word: &str) -> bool {
    let is_plain = word.len() <= MAX_SHOWN_LETTERS
        && word.trim_end_matches('.').chars().all(char::is_alphabetic)
        && (word.chars().skip(1).all(|it| !it.is_uppercase()) || word.to_uppercase() == word);
    let is_part_of_time = word.len() <= "2027-01-02T04".len()
        && word
            .split(['-', '.', '+', 'T', 'Z'])
            .all(|part| part.len() <= 4 && part.bytes().all(|byte| byte.is_ascii_digit()));
    !is_plain && !is_part_of_time && parse_address(word).is_none()
}
