//! Counts what was read from the logs, and keeps examples of what could not be.

use std::collections::BTreeMap;

use anyhow::bail;
use itertools::Itertools;
use serde::Serialize;

use super::{
    fields::Fields,
    line::{Line, Unreadable},
};
use crate::{directory::parse_address, limit::Millis};

const MAX_SAMPLES: usize = 5;
const MAX_EXCERPT_CHARS: usize = 72;
/// A word with more letters than this is masked, since it could be a key.
const MAX_SHOWN_LETTERS: usize = 10;

/// A line that could not be read, and why.
#[derive(Clone, Serialize)]
pub struct UnreadableLine {
    pub file: String,
    pub line: u64,
    pub cause: String,
    /// The start of the line, with anything that could be a key masked.
    pub text: String,
}

/// What the lines that have been read so far held. Each thread keeps its own, and they are merged.
pub struct ReadStats {
    pub calls: u64,
    pub unreadable: u64,
    pub bad_amounts: u64,
    pub first: Millis,
    pub last: Millis,
    /// For each of the fields' names, how many calls have a value.
    pub filled: Vec<u64>,
    /// The first few unreadable lines of each file, by file and line number.
    samples: BTreeMap<(usize, u64), (Unreadable, String)>,
    /// For each file, whether any of its lines was readable.
    has_calls: Vec<bool>,
}

impl ReadStats {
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

    /// Counts a line that was read.
    pub fn count(&mut self, file: usize, line: &Line<'_>) {
        self.calls += 1;
        self.has_calls[file] = true;
        self.bad_amounts += u64::from(line.has_bad_amount);
        self.first = self.first.min(line.time);
        self.last = self.last.max(line.time);
        for (count, value) in self.filled.iter_mut().zip(line.values) {
            *count += u64::from(!value.is_empty());
        }
    }

    /// Counts a line that could not be read. `keys` are the API keys that were found in it.
    pub fn reject(
        &mut self,
        file: usize,
        line: u64,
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
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        self.filled.iter_mut().zip(other.filled).for_each(|(own, other)| *own += other);
        self.has_calls.iter_mut().zip(other.has_calls).for_each(|(own, other)| *own |= other);
        self.samples.extend(other.samples);
        self
    }

    /// Fails if a file has no readable line, or if no line has a field that the user named.
    pub fn check(&self, fields: &Fields, files: &[String]) -> anyhow::Result<()> {
        if let Some((file, cause)) = self.unreadable_file() {
            let samples = self.first_unreadable(Some(file), files);
            let samples = samples
                .iter()
                .map(|sample| format!("  line {}: {}: {}", sample.line, sample.cause, sample.text));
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
        if let Some((index, field)) =
            fields.chosen.iter().find(|(index, _)| self.filled[*index] == 0)
        {
            let name = &fields.names[*index];
            bail!(
                "no line has a usable `{field}`, the field named for {name}; check it against the log"
            );
        }
        Ok(())
    }

    /// Returns the first file that has lines but no call, and why its last sample is unreadable.
    fn unreadable_file(&self) -> Option<(usize, Unreadable)> {
        let &(file, _) = self.samples.keys().find(|(file, _)| !self.has_calls[*file])?;
        let samples = self.samples.range((file, 0)..(file + 1, 0)).take(MAX_SAMPLES);
        samples.last().map(|(_, (cause, _))| (file, *cause))
    }

    /// Returns the first few unreadable lines of one file, or of all.
    pub fn first_unreadable(
        &self,
        only_file: Option<usize>,
        names: &[String],
    ) -> Vec<UnreadableLine> {
        let samples =
            self.samples.iter().filter(|((file, _), _)| only_file.is_none_or(|only| only == *file));
        let samples =
            samples.take(MAX_SAMPLES).map(|(&(file, line), (cause, text))| UnreadableLine {
                file: names[file].clone(),
                line,
                cause: cause.to_string(),
                text: text.clone(),
            });
        samples.collect()
    }
}

/// Returns the start of a damaged line. A key could be anywhere in it, so every word that could be
/// one is masked.
fn excerpt(line: &[u8], keys: [&str; 2]) -> String {
    let line = String::from_utf8_lossy(&line[..line.len().min(16 * MAX_EXCERPT_CHARS)]);
    let keys = keys.into_iter().filter(|key| !key.is_empty());
    let line = keys.fold(line, |line, key| line.replace(key, "***").into());
    let runs = line.trim().chars().chunk_by(|&c| c.is_alphanumeric() || "._-+~%".contains(c));
    let runs = runs.into_iter().map(|(is_word, run)| {
        let run: String = run.collect();
        if is_word && could_be_secret(&run) { "***".to_owned() } else { run }
    });
    let masked: String = runs.collect();
    let mut shown = masked.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = shown.by_ref().take(MAX_EXCERPT_CHARS).collect();
    if shown.next().is_some() { start + "…" } else { start }
}

/// Returns false for a short plain word, a part of a time and an IP address.
fn could_be_secret(word: &str) -> bool {
    let is_plain = word.len() <= MAX_SHOWN_LETTERS
        && word.trim_end_matches('.').chars().all(char::is_alphabetic)
        && (word.chars().skip(1).all(|c| !c.is_uppercase()) || word.to_uppercase() == word);
    let is_part_of_time = word.len() <= "2027-01-02T04".len()
        && word
            .split(['-', '.', '+', 'T', 'Z'])
            .all(|part| part.len() <= 4 && part.bytes().all(|byte| byte.is_ascii_digit()));
    !is_plain && !is_part_of_time && parse_address(word).is_none()
}
