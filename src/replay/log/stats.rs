//! Counts what was read from the logs, and keeps examples of what could not be.

use std::{collections::BTreeMap, mem};

use anyhow::{anyhow, bail};
use itertools::Itertools;
use serde::Serialize;

use super::{
    field_names::FieldNames,
    fields::Fields,
    found::FoundFormats,
    line::{Line, Unreadable},
    mask,
    spool::Stamp,
};
use crate::limit::Millis;

const MAX_SAMPLES: usize = 5;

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
    /// The first line that stops the whole read, by file and line number.
    first_fatal: Option<((usize, u64), Unreadable, String)>,
    /// How many calls have no client but one of the trusted proxies.
    from_proxies: u64,
    pub formats: FoundFormats,
    pub files: Vec<FileStats>,
}

/// What one file held.
#[derive(Clone, Default)]
pub struct FileStats {
    calls: u64,
    /// How many of the calls are on lines that fit their format only up to the time.
    pub partial: u64,
    pub field_names: FieldNames,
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
            first_fatal: None,
            from_proxies: 0,
            formats: FoundFormats::default(),
            files: vec![FileStats::default(); files],
        }
    }

    /// Counts a line that was read.
    pub fn count(&mut self, stamp: Stamp, line: &Line<'_>) {
        self.calls += 1;
        self.files[stamp.file()].calls += 1;
        self.files[stamp.file()].partial += u64::from(line.is_partial);
        self.from_proxies += u64::from(line.is_from_proxy);
        self.formats.count(stamp, line);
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
            self.samples.insert((file, line), (cause, mask::excerpt(text, keys)));
        }
        if cause.is_fatal() && self.first_fatal.is_none() {
            self.first_fatal = Some(((file, line), cause, mask::excerpt(text, keys)));
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.calls += other.calls;
        self.unreadable += other.unreadable;
        self.bad_amounts += other.bad_amounts;
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        self.filled.iter_mut().zip(other.filled).for_each(|(own, other)| *own += other);
        self.from_proxies += other.from_proxies;
        self.formats.merge(other.formats);
        self.first_fatal =
            self.first_fatal.into_iter().chain(other.first_fatal).min_by_key(|fatal| fatal.0);
        for (own, other) in self.files.iter_mut().zip(other.files) {
            own.calls += other.calls;
            own.partial += other.partial;
            own.field_names = other.field_names.better(mem::take(&mut own.field_names));
        }
        self.samples.extend(other.samples);
        self
    }

    /// Fails if the logs cannot be read rightly, and says what would help.
    pub fn check(&self, fields: &Fields, files: &[String]) -> anyhow::Result<()> {
        let failure = |problem: String, file: usize, help: &str| {
            Err(anyhow!("{problem}\n  {}\n  help: {help}", self.files[file].field_names))
        };
        if let Some(((file, line), cause, text)) = &self.first_fatal {
            let problem = format!("cannot read {}\n  line {line}: {cause}: {text}", files[*file]);
            return failure(problem, *file, cause.help());
        }
        if let Some((file, cause)) = self.unreadable_file() {
            let samples = self.first_unreadable(Some(file), files);
            let mut samples = samples
                .iter()
                .map(|sample| format!("  line {}: {}: {}", sample.line, sample.cause, sample.text));
            let problem = format!("no line of {} can be read\n{}", files[file], samples.join("\n"));
            return failure(problem, file, cause.help());
        }
        if let Some(file) = self.files.iter().position(|file| file.partial * 2 > file.calls) {
            let problem =
                format!("{} begins like the common format, but no request follows", files[file]);
            return failure(problem, file, Unreadable::NoFormat.help());
        }
        let Some(file) = self.files.iter().position(|file| file.calls > 0) else {
            bail!("there is no call in {}", files.join(" or "));
        };
        if let Some((index, field)) =
            fields.chosen.iter().find(|(index, _)| self.filled[*index] == 0)
        {
            let name = &fields.names[*index];
            let problem = format!("no line has a usable `{field}`, the field named for {name}");
            return failure(problem, file, "check it against the log");
        }
        if self.from_proxies == self.calls {
            return failure(
                "every call comes from a trusted proxy, and no forwarded address was found".into(),
                file,
                "say where X-Forwarded-For is with --format or --field forwarded_for=FIELD, or \
                 leave out --trusted-proxies if these addresses are the clients",
            );
        }
        Ok(())
    }

    /// Returns the first file that has lines but no call, and why its last sample is unreadable.
    fn unreadable_file(&self) -> Option<(usize, Unreadable)> {
        let &(file, _) = self.samples.keys().find(|(file, _)| self.files[*file].calls == 0)?;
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
