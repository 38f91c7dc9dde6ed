//! Runs a log through a policy, and through an older one to compare.

use std::{io::Write, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    Findings,
    log::{Log, Stamp, timestamp},
    tally::Tally,
};
use crate::{
    decision::offline::{Decided, Offline, advance},
    directory::TenantIndex,
    policy::Domain,
};

const CANNOT_WRITE: &str = "cannot write the decisions";

/// A policy, with the tenants that the service would have in its directory.
pub struct Candidate<'a> {
    pub domain: &'a Domain,
    pub index: Option<Arc<TenantIndex>>,
}

impl<'a> Candidate<'a> {
    fn start(&self) -> anyhow::Result<Offline<'a>> {
        Ok(Offline::new(self.domain, self.index.clone())?)
    }
}

pub struct Replay<'a> {
    pub policy: Candidate<'a>,
    pub against: Option<Candidate<'a>>,
    /// How many rows each list of clients has.
    pub top: usize,
    /// Gets a line of JSON for each call.
    pub decisions: Option<&'a mut (dyn Write + Send)>,
}

impl<'a> Replay<'a> {
    pub fn run(self, log: &Log) -> anyhow::Result<Findings> {
        let top = self.top;
        Ok(Findings::new(&self.tally(log)?, log, top))
    }

    pub(super) fn tally(self, log: &Log) -> anyhow::Result<Tally<'a>> {
        let new = self.policy.start()?;
        let old = self.against.as_ref().map(Candidate::start).transpose()?;
        let tally = Tally::new(&self.policy, log, old.is_some());
        let last_stage = Mutex::new((tally, self.decisions));
        log.in_turns("replaying", |chunk, turn| {
            let (decided, mut turn) = new.decide(&chunk.calls, turn)?;
            let mut before = Vec::new();
            if let Some(old) = &old {
                (before, turn) = old.decide(&chunk.calls, turn)?;
            }
            let (tally, out) = &mut *advance(turn, &last_stage);
            for (place, (decided, (at, call))) in decided.iter().zip(&chunk.calls).enumerate() {
                let was_refused = before.get(place).map(|it| it.decision.refused_by().is_some());
                tally.add(*at, call, decided, was_refused);
                if let Some(out) = out {
                    write_decision(out, log, chunk.stamps[place], decided).context(CANNOT_WRITE)?;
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
    struct Row<'a> {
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
    let row = Row {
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
