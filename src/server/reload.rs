//! Keeps the policy in force the same as the one on disk.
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
    time::{Duration, Instant, SystemTime},
};

use arc_swap::ArcSwap;
use metrics::{counter, gauge};

use crate::{
    decision::InForce,
    policy::{self, Policy, Problems},
};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// Half of a file can be a valid policy, so a change must rest this long before it counts.
const QUIET: Duration = Duration::from_millis(400);
const MAX_LOGGED_CHANGES: usize = 100;

/// Differs once any file of the policy has been written, replaced, added or removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Fingerprint(Vec<(PathBuf, Option<[i64; 6]>)>);

impl Fingerprint {
    fn of(path: &Path) -> Self {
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
        let files = policy::files::list(path).unwrap_or_default();
        Self(
            files
                .into_iter()
                .map(|file| (file.clone(), fs::metadata(file).ok().map(stamp)))
                .collect(),
        )
    }
}

/// Says when the files have rested.
struct Debounce {
    seen: Fingerprint,
    /// None once what was seen has been acted on.
    due: Option<Instant>,
}

impl Debounce {
    fn is_due(&mut self, fingerprint: Fingerprint, asked: bool, now: Instant) -> bool {
        if fingerprint != self.seen {
            (self.seen, self.due) = (fingerprint, Some(now + QUIET));
        } else if asked {
            self.due.get_or_insert(now);
        }
        self.due.take_if(|due| *due <= now).is_some()
    }
}

pub struct Reloader {
    path: PathBuf,
    debounce: Debounce,
    pub in_force: Arc<ArcSwap<InForce>>,
}

impl Reloader {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        let debounce = Debounce { seen: Fingerprint::of(path), due: None };
        let in_force = Arc::new(ArcSwap::from_pointee(InForce::new(Policy::load(path)?)));
        record_loaded();
        for result in ["ok", "failed"] {
            counter!("weir_policy_reloads_total", "result" => result).increment(0);
        }
        Ok(Self { path: path.to_owned(), debounce, in_force })
    }

    /// Watches on a thread of its own, so that a large policy stalls no call. Setting `asked`
    /// reloads files that look unchanged.
    pub fn watch(mut self, asked: Arc<AtomicBool>) -> std::io::Result<()> {
        let watch = move || {
            let mut loaded = None;
            loop {
                thread::sleep(POLL_EVERY);
                let (fingerprint, asked) =
                    (Fingerprint::of(&self.path), asked.swap(false, Ordering::Relaxed));
                let changed = fingerprint != self.debounce.seen;
                if self.debounce.is_due(fingerprint, asked, Instant::now()) {
                    self.reload(loaded.take().unwrap_or_else(|| Policy::load(&self.path)));
                } else if changed {
                    // During the rest, which would otherwise add to a large policy's time.
                    loaded = Some(Policy::load(&self.path));
                }
            }
        };
        thread::Builder::new().name("weir-reload".into()).spawn(watch).map(drop)
    }

    fn reload(&self, loaded: Result<Policy, Problems>) {
        // Written to while it was read: the next poll sees that, and waits again.
        if Fingerprint::of(&self.path) != self.debounce.seen {
            return;
        }
        let result = if loaded.is_ok() { "ok" } else { "failed" };
        match loaded {
            Ok(policy) => self.put_in_force(policy),
            Err(problems) => {
                gauge!("weir_policy_load_ok").set(0);
                for policy::Problem { file, line, cause, suggestion } in problems.0 {
                    let file = file.display().to_string();
                    tracing::error!(
                        file,
                        line,
                        cause,
                        suggestion,
                        "the policy did not load; the old one stays in force"
                    );
                }
            }
        }
        counter!("weir_policy_reloads_total", "result" => result).increment(1);
    }

    fn put_in_force(&self, policy: Policy) {
        let new = Arc::new(InForce::new(policy));
        let old = self.in_force.swap(Arc::clone(&new));
        record_loaded();
        let changes = policy::changes(&old.policy, &new.policy);
        for change in changes.iter().take(MAX_LOGGED_CHANGES) {
            tracing::info!("{}", change.replace(char::is_control, " "));
        }
        tracing::info!(limits_changed = changes.len(), "policy reloaded");
    }
}

fn record_loaded() {
    gauge!("weir_policy_load_ok").set(1);
    gauge!("weir_policy_loaded_timestamp_seconds")
        .set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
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
        assert_eq!(reads(&[0; 10], None), []);
    }
}
