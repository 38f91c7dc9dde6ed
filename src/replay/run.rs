//! Runs a log through a policy, and through an older one to compare.

use std::{io::Write, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    findings::Findings,
    log::{Log, Stamp, timestamp},
    tally::ReplayTally,
};
use crate::{
    decision::offline::{Decided, Offline, advance},
    directory::TenantIndex,
    policy::Domain,
};

const CANNOT_WRITE: &str = "cannot write the decisions";

/// A policy, with the tenants that the service would have in its directory.
pub struct ReplayPolicy<'a> {
    pub domain: &'a Domain,
    pub tenants: Option<Arc<TenantIndex>>,
}

impl<'a> ReplayPolicy<'a> {
    fn start(&self) -> anyhow::Result<Offline<'a>> {
        Ok(Offline::new(self.domain, self.tenants.clone())?)
    }
}

/// The settings of one replay.
pub struct Replay<'a> {
    pub policy: ReplayPolicy<'a>,
    /// An older policy to compare with.
    pub against: Option<ReplayPolicy<'a>>,
    /// Each list of clients has at most this many rows.
    pub top: usize,
    /// A line of JSON is written here for each call.
    pub decisions: Option<&'a mut (dyn Write + Send)>,
}

impl<'a> Replay<'a> {
    pub fn run(self, log: &Log) -> anyhow::Result<Findings> {
        let top = self.top;
        Ok(Findings::new(&self.tally(log)?, log, top))
    }

    /// Decides every call of the log, and adds up the decisions.
    pub(super) fn tally(self, log: &Log) -> anyhow::Result<ReplayTally<'a>> {
        let new = self.policy.start()?;
        let old = self.against.as_ref().map(ReplayPolicy::start).transpose()?;
        let tally =
            ReplayTally::new(self.policy.domain, self.policy.tenants.clone(), log, old.is_some());
        let last_stage = Mutex::new((tally, self.decisions));
        log.each_chunk_in_parallel("replaying", |chunk, guard| {
            let (decided, mut guard) = new.decide(&chunk.calls, guard)?;
            let mut before = Vec::new();
            if let Some(old) = &old {
                (before, guard) = old.decide(&chunk.calls, guard)?;
            }
            let (tally, out) = &mut *advance(guard, &last_stage);
            for (index, (decided, (at, call))) in decided.iter().zip(&chunk.calls).enumerate() {
                let was_refused = before.get(index).map(|old| old.decision.refused_by().is_some());
                tally.add(*at, call, decided, was_refused);
                if let Some(out) = out {
                    write_decision(out, log, chunk.stamps[index], decided).context(CANNOT_WRITE)?;
                }
            }
            Ok(())
        })?;
        let (tally, out) = last_stage.into_inner();
        out.map(Write::flush).transpose().context(CANNOT_WRITE)?;
        Ok(tally)
    }
}

fn write_decision(
    mut out: impl Write,
    log: &Log,
    stamp: Stamp,
    decided: &Decided<'_>,
) -> std::io::Result<()> {
    #[derive(Serialize)]
    struct DecisionLine<'a> {
        file: &'a str,
        line: u64,
        time: Timestamp,
        client: &'a str,
        tier: Option<&'a str>,
        result: &'static str,
        limit: Option<&'a str>,
        retry_after_ms: Option<u64>,
        delay_ms: u64,
    }
    let decision = &decided.decision;
    let (verdict, limit) = decision.verdict();
    let row = DecisionLine {
        file: &log.summary.files[stamp.file()],
        line: stamp.line(),
        time: timestamp(stamp.time()),
        client: &decision.client.shown(),
        tier: decision.tier,
        result: verdict.name(),
        limit,
        retry_after_ms: decision.wait(),
        delay_ms: decision.delay,
    };
    serde_json::to_writer(&mut out, &row)?;
    out.write_all(b"\n")
}
