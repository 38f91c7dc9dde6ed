//! Logs go to standard error, one line for each event.

use std::{
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// A target whose warnings are logged at any level.
pub const ALWAYS: &str = "always";

/// How the lines of the log are written.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends the events of this level and above to standard error.
pub fn start(format: LogFormat, level: LevelFilter) {
    // The libraries' debug lines hold whole frames, and so API keys.
    let filter = Targets::new()
        .with_target("weir", level)
        .with_target(ALWAYS, LevelFilter::WARN)
        .with_default(level.min(LevelFilter::WARN));
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// Keeps a line that callers can cause from filling the log.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    const GAP: Duration = Duration::from_secs(5);

    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Says whether the line may be logged now. If so, it may not be for the next few seconds.
    pub fn is_due(&self) -> bool {
        let mut logged = self.0.lock();
        logged.take_if(|at| at.elapsed() >= Self::GAP);
        logged.is_none() && logged.replace(Instant::now()).is_none()
    }
}
