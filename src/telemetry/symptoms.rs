//! Signs that a limit does not hold as it is meant to, counted for `weir doctor`.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use metrics::counter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{NameTable, series::CallCounter};
use crate::{limit::Millis, per_worker::Count, storage::system_time};

/// Callers choose the unknown names, so only so many are remembered and logged.
const MAX_NAMES: usize = 100;
const MAX_NAME_CHARS: usize = 100;
/// A sign that has not shown for this long is forgotten.
const MEMORY: Millis = 3_600_000;

/// How often calls have shown a sign. It holds an age and not a time, since clocks may differ.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub calls: u64,
    pub millis_ago: Millis,
}

impl Sighting {
    /// Adds up the sightings of two replicas.
    pub fn and(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, millis_ago: self.millis_ago.min(other.millis_ago) }
    }
}

/// Counts the calls that show one sign, and remembers when the last of them came.
#[derive(Default)]
pub struct Symptom {
    calls: Count,
    last: AtomicU64,
}

impl Symptom {
    pub fn count(&self) {
        self.calls.increment();
        // Workers write the time at most once a millisecond, and otherwise only read it.
        let now = system_time();
        if self.last.load(Relaxed) != now {
            self.last.store(now, Relaxed);
        }
    }

    /// Says how often the sign has shown, unless it has not shown within the last hour.
    pub fn sighting(&self) -> Option<Sighting> {
        let millis_ago = system_time().saturating_sub(self.last.load(Relaxed));
        (millis_ago < MEMORY).then(|| Sighting { calls: self.calls.read(), millis_ago })
    }
}

/// Counts the calls that get an error of one kind in place of a decision.
pub struct Rejections {
    calls: CallCounter,
    pub symptom: Symptom,
}

impl Rejections {
    pub(super) fn new(metric: &'static str) -> Self {
        Self { calls: CallCounter::new(counter!(metric)), symptom: Symptom::default() }
    }

    pub fn count(&self) {
        self.calls.increment();
        self.symptom.count();
    }
}

/// What calls lack that one of their limits needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Need {
    Lease,
    /// A lease, under which the status of the response could be reported.
    Report,
    /// One or more of the attributes in the limit's `per`.
    Attributes(Vec<String>),
    /// Anything that tells who makes the call.
    Identity,
}

impl Need {
    /// Ends the sentence "Calls lack…", and says what becomes of them.
    pub fn describe(&self, limit: &str) -> String {
        match self {
            Self::Lease => format!("a `lease`, so the limit `{limit}` does not count them"),
            Self::Report => {
                format!("a `lease`, so the limit `{limit}` counts them whatever their status")
            }
            Self::Attributes(names) => format!(
                "`{}`, so the limit `{limit}` counts all such calls of a client together",
                names.join("` or `"),
            ),
            Self::Identity => format!(
                "a `tenant`, a known `api_key` and a readable `remote_address`, so the limit \
                 `{limit}` counts them all as one client"
            ),
        }
    }
}

/// Counts the calls that name something unknown, and logs each name once.
pub struct UnknownNames {
    calls: CallCounter,
    warning: &'static str,
    names: Mutex<NameTable<Symptom>>,
}

impl UnknownNames {
    pub(super) fn new(metric: &'static str, warning: &'static str) -> Self {
        Self {
            calls: CallCounter::new(counter!(metric)),
            warning,
            names: Mutex::new(NameTable::new(MAX_NAMES)),
        }
    }

    pub fn count(&self, name: &str) {
        self.calls.increment();
        let name: String = name.chars().take(MAX_NAME_CHARS).collect();
        let first_sighting = |name: &str| {
            tracing::warn!(name, "{}", self.warning);
            Symptom::default()
        };
        if let Some(symptom) = self.names.lock().get(name, first_sighting) {
            symptom.count();
        }
    }

    pub(super) fn forget(&self) {
        *self.names.lock() = NameTable::new(MAX_NAMES);
    }

    /// Gives the names of the last hour, and drops the others to make room for new ones.
    pub fn sightings(&self) -> Vec<(String, Sighting)> {
        let mut names = self.names.lock();
        names.take_idle(Instant::now(), |_| false);
        names
            .iter()
            .filter_map(|(name, symptom)| Some((name.into(), symptom.sighting()?)))
            .collect()
    }
}
