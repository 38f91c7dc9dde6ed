//! Gives each worker its own copy of whatever every call writes to, so that no worker waits for
//! another or takes a cache line from it. Whoever reads adds the copies up.

use std::{
    cell::Cell,
    sync::{
        OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

static WORKERS: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    /// Threads that are not workers share the first worker's copies.
    static WORKER: Cell<usize> = const { Cell::new(0) };
}

/// Sets how many workers there will be. Call this before anything is counted.
pub fn set_worker_count(workers: usize) {
    WORKERS.store(workers, Relaxed);
}

/// Makes the current thread the worker with this number, counted from 0.
pub fn become_worker(number: usize) {
    WORKER.set(number);
}

/// One value for each worker. They take no room until one of them is first used.
#[derive(Debug)]
pub struct PerWorker<T>(OnceLock<Box<[CacheLine<T>]>>);

#[derive(Debug)]
#[repr(align(64))]
struct CacheLine<T>(T);

impl<T> Default for PerWorker<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> PerWorker<T> {
    /// Gives the current worker's value. On the first call, `make` makes all of them.
    pub fn own(&self, make: impl Fn() -> T) -> &T {
        let make_all = || (0..WORKERS.load(Relaxed)).map(|_| CacheLine(make())).collect();
        let values = self.0.get_or_init(make_all);
        &values.get(WORKER.get()).unwrap_or(&values[0]).0
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.get().into_iter().flatten().map(|line| &line.0)
    }
}

/// A row of `N` counts that any worker can add to. A count is named by its `place` in the row.
#[derive(Debug, Default)]
pub struct Counts<const N: usize>(PerWorker<[AtomicU64; N]>);

impl<const N: usize> Counts<N> {
    pub fn add(&self, place: usize, amount: u64) {
        self.0.own(|| [const { AtomicU64::new(0) }; N])[place].fetch_add(amount, Relaxed);
    }

    pub fn read(&self) -> [u64; N] {
        self.sums(|count| count.load(Relaxed))
    }

    /// Returns the counts, and sets them to 0.
    pub fn take(&self) -> [u64; N] {
        self.sums(|count| count.swap(0, Relaxed))
    }

    fn sums(&self, read: impl Fn(&AtomicU64) -> u64) -> [u64; N] {
        std::array::from_fn(|place| self.0.all().map(|row| read(&row[place])).sum())
    }
}

/// One count that any worker can add to.
#[derive(Debug, Default)]
pub struct Count(Counts<1>);

impl Count {
    pub fn increment(&self) {
        self.0.add(0, 1);
    }

    pub fn read(&self) -> u64 {
        self.0.read()[0]
    }

    /// Returns the count, and sets it to 0.
    pub fn take(&self) -> u64 {
        self.0.take()[0]
    }
}
