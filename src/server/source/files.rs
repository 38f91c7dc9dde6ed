//! Keeps the policy in force the same as the one on disk, and watches other files in the same way.
//!
//! The files are polled. That sees an edit, a rename and a swapped symlink alike, also on network
//! and container mounts, where change events go missing.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::PolicyHolder;
use crate::{compat::Policy, policy, policy::Problems};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// Half of a file can be a valid policy, so a change must rest this long before it counts.
const SETTLE_TIME: Duration = Duration::from_millis(400);

/// The names, sizes and times of a policy's files. It differs once any of them has been written,
/// replaced, added or removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Fingerprint(Vec<(PathBuf, Option<[i64; 6]>)>);

impl Fingerprint {
    fn of(path: &Path, all_files: bool) -> Self {
        let stamp = |file: fs::Metadata| {
            [
                file.ino() as i64,
                file.size() as i64,
                file.mtime(),
                file.mtime_nsec(),
                file.ctime(),
                file.ctime_nsec(),
            ]
        };
        let files = policy::files::list(path, all_files).unwrap_or_default();
        let stamped =
            files.into_iter().map(|file| (file.clone(), fs::metadata(file).ok().map(stamp)));
        Self(stamped.collect())
    }
}

/// Says when the files have rested.
struct Debounce {
    seen: Fingerprint,
    /// When to act on what was seen, or None once that has been done.
    due: Option<Instant>,
}

impl Debounce {
    fn is_due(&mut self, fingerprint: Fingerprint, asked: bool, now: Instant) -> bool {
        if fingerprint != self.seen {
            (self.seen, self.due) = (fingerprint, Some(now + SETTLE_TIME));
        } else if asked {
            self.due.get_or_insert(now);
        }
        self.due.take_if(|due| *due <= now).is_some()
    }
}

/// Tells when one file has changed since the watch was made, and has come to rest.
pub struct FileWatch {
    file: PathBuf,
    debounce: Debounce,
}

impl FileWatch {
    pub fn new(file: &Path) -> Self {
        Self {
            file: file.into(),
            debounce: Debounce { seen: Fingerprint::of(file, false), due: None },
        }
    }

    /// Calls `read` after each change, on a thread that has this name.
    pub fn follow(
        mut self,
        name: &str,
        read: impl Fn(&Path) + Send + 'static,
    ) -> std::io::Result<()> {
        let watch = move || loop {
            thread::sleep(POLL_EVERY);
            if self.debounce.is_due(Fingerprint::of(&self.file, false), false, Instant::now()) {
                read(&self.file);
            }
        };
        thread::Builder::new().name(name.into()).spawn(watch).map(drop)
    }
}

/// Loads the policy from its files, and again whenever they change.
pub struct Reloader {
    path: PathBuf,
    debounce: Debounce,
    holder: PolicyHolder,
}

impl Reloader {
    /// Loads the first policy. Unless `may_fail`, one that does not load is an error.
    pub fn load(path: &Path, holder: PolicyHolder, may_fail: bool) -> Result<Self, Problems> {
        let debounce = Debounce { seen: Fingerprint::of(path, holder.format.all_files), due: None };
        let reloader = Self { path: path.to_owned(), debounce, holder };
        let policy = reloader.read();
        reloader.holder.offer(if may_fail { policy } else { Ok(policy?) });
        Ok(reloader)
    }

    fn read(&self) -> Result<Policy, Problems> {
        Policy::load(&self.path, &self.holder.format)
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.path, self.holder.format.all_files)
    }

    /// Watches on a thread of its own, so that a large policy stalls no call. Setting `asked`
    /// reloads files that look unchanged.
    pub fn watch(mut self, asked: Arc<AtomicBool>) -> std::io::Result<()> {
        let watch = move || {
            let mut loaded = None;
            loop {
                thread::sleep(POLL_EVERY);
                let (fingerprint, asked) =
                    (self.fingerprint(), asked.swap(false, Ordering::Relaxed));
                let changed = fingerprint != self.debounce.seen;
                if self.debounce.is_due(fingerprint, asked, Instant::now()) {
                    self.reload(loaded.take().unwrap_or_else(|| self.read()));
                } else if changed {
                    // The files are read while they rest, so that a large policy does not take
                    // longer still.
                    loaded = Some(self.read());
                }
            }
        };
        thread::Builder::new().name("weir-reload".into()).spawn(watch).map(drop)
    }

    fn reload(&self, loaded: Result<Policy, Problems>) {
        // If it was written to while it was read, the next poll sees that, and waits again.
        if self.fingerprint() == self.debounce.seen {
            self.holder.offer(loaded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls with each version of the file in turn, and returns the times at which it is read.
    fn reads(versions: &[i64], hangup_at: Option<u32>) -> Vec<Duration> {
        let version = |number: i64| Fingerprint(vec![("weir.yaml".into(), Some([number; 6]))]);
        let mut debounce = Debounce { seen: version(0), due: None };
        let start = Instant::now();
        let polls = (0..).zip(versions).filter(|&(poll, &number)| {
            debounce.is_due(version(number), hangup_at == Some(poll), start + POLL_EVERY * poll)
        });
        polls.map(|(poll, _)| POLL_EVERY * poll).collect()
    }

    #[test]
    fn a_change_is_read_once_and_well_within_a_second() {
        assert_eq!(reads(&[1; 20], None), [Duration::from_millis(400)]);
    }

    #[test]
    fn a_file_is_not_read_while_it_is_being_written_even_on_sighup() {
        assert_eq!(
            reads(&[1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 3], Some(4)),
            [Duration::from_millis(1000)]
        );
    }

    #[test]
    fn sighup_reads_an_unchanged_file_at_once() {
        assert_eq!(reads(&[0; 10], Some(2)), [Duration::from_millis(200)]);
        assert!(reads(&[0; 10], None).is_empty());
    }
}
