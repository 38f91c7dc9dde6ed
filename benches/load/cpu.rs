//! What processes have used, from Linux's /proc.

use std::{fs, str::FromStr, time::Duration};

use anyhow::Context;

/// One or more processes that are reported as one, such as a Cluster's nodes.
#[derive(Clone)]
pub struct Process {
    pub name: String,
    ids: Vec<u32>,
}

impl FromStr for Process {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, ids) = text.split_once('=').context("write NAME=PID[,PID]")?;
        Ok(Self {
            name: name.to_owned(),
            ids: ids.split(',').map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}

impl Process {
    /// In user and kernel mode, for all threads.
    pub fn cpu(&self) -> anyhow::Result<Duration> {
        let ticks = self.stat(14)? + self.stat(15)?;
        Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
    }

    pub fn resident_bytes(&self) -> anyhow::Result<u64> {
        Ok(self.stat(24)? * rustix::param::page_size() as u64)
    }

    /// The sum of one field, by its number in proc_pid_stat(5).
    fn stat(&self, field: usize) -> anyhow::Result<u64> {
        let read = |id| -> anyhow::Result<u64> {
            let stat = fs::read_to_string(format!("/proc/{id}/stat"))
                .with_context(|| format!("no process {id}"))?;
            // The second field is the name, which may hold spaces.
            let value =
                stat.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(field - 3));
            Ok(value.context("the stat file is short")?.parse()?)
        };
        self.ids.iter().map(read).sum()
    }
}
