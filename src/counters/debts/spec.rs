//! What must be remembered of a counter to charge it later, in little room.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::{
    counters::{Counter, Op},
    limit::{CounterId, Kind, Limit, Millis, Period, Rate},
    storage::Key,
};

/// A counter's id and limit. Many clients have the same, and share one through [`Specs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spec {
    id: [u8; 5],
    kind: u8,
    size: u64,
    count: u64,
    /// The period's length. A month counts as 31 days.
    pub period: Millis,
    /// This is saved apart, so that the stored format of a spec stays as it is.
    #[serde(skip)]
    pub is_global: bool,
}

impl Spec {
    pub fn of(Counter { id, limit, is_global, .. }: &Counter) -> Self {
        let (Rate { count, period }, kind) = (limit.rate, limit.kind.code());
        let (size, period) = (limit.size(), period.length());
        Self { id: id.0, kind, size, count, period, is_global: *is_global }
    }

    pub fn id(&self) -> CounterId {
        CounterId(self.id)
    }

    pub fn limit(&self) -> Limit {
        let kind = Kind::from_code(self.kind, self.size).expect("the code is that of a kind");
        Limit { kind, rate: Rate { count: self.count, period: Period::Fixed(self.period) } }
    }

    pub fn counter(&self, key: Key, op: Op, amount: u64) -> Counter {
        let counter = Counter::new(key, self.id(), self.limit(), op, amount);
        Counter { is_global: self.is_global, ..counter }
    }
}

/// Says whether a limit's usage comes back bit by bit, as a bucket's does.
pub fn refills(limit: &Limit) -> bool {
    matches!(limit.kind, Kind::TokenBucket { .. } | Kind::Pace { .. })
}

#[derive(Default)]
pub struct Specs(HashSet<Arc<Spec>>);

impl Specs {
    pub fn share(&mut self, spec: Spec) -> Arc<Spec> {
        if let Some(shared) = self.0.get(&spec) {
            return Arc::clone(shared);
        }
        let shared = Arc::new(spec);
        self.0.insert(Arc::clone(&shared));
        shared
    }

    /// Forgets those that nothing uses any more.
    pub fn sweep(&mut self) {
        self.0.retain(|spec| Arc::strong_count(spec) > 1);
    }
}
