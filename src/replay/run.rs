//! Runs a log through a policy, and through an older one to compare.

use std::{io::Write, sync::Arc};

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Findings,
    log::{Log, Stamp, timestamp},
    tally::Tally,
};
use crate::{
    decision::offline::{Decided, Offline},
    directory::Book,
    policy::Domain,
};

/// A policy, with the tenants that the service would have in its directory.
pub struct Candidate<'a> {
    pub domain: &'a Domain,
    pub book: Option<Arc<Book>>,
}

impl<'a> Candidate<'a> {
    pub fn new(domain: &'a Domain, book: Option<Arc<Book>>) -> anyhow::Result<Self> {
        if domain.descriptors.is_some() {
            bail!(
                "domain `{}` is in envoyproxy/ratelimit's format, and a log does not say which \
                 descriptors a gateway sent; replay takes a policy in Weir's own format",
                domain.name
            );
        }
        Ok(Self { domain, book })
    }

    fn start(&self) -> anyhow::Result<Offline<'a>> {
        Ok(Offline::new(self.domain, self.book.clone())?)
    }
}

pub struct Replay<'a> {
    pub policy: Candidate<'a>,
    pub against: Option<Candidate<'a>>,
    /// How many rows each list of clients has.
    pub top: usize,
    /// Gets a line of JSON for each call.
    pub decisions: Option<&'a mut dyn Write>,
}

impl Replay<'_> {
    pub fn run(self, log: &Log) -> anyhow::Result<Findings> {
        let top = self.top;
        Ok(Findings::new(&self.tally(log)?, log, top))
    }
}

impl<'a> Replay<'a> {
    pub(super) fn tally(mut self, log: &Log) -> anyhow::Result<Tally<'a>> {
        let mut new = self.policy.start()?;
        let mut old = self.against.as_ref().map(Candidate::start).transpose()?;
        let mut tally = Tally::new(self.policy.domain, log, old.is_some());
        log.each_chunk("replaying", |chunk| {
            let mut before = old.as_mut().map(|old| old.decide(&chunk.calls)).transpose()?;
            let calls = chunk.calls.iter().zip(&chunk.stamps);
            for (decided, ((at, call), &stamp)) in new.decide(&chunk.calls)?.zip(calls) {
                let before = before.as_mut().and_then(Iterator::next);
                let was_refused = before.map(|it| it.decision.refused_by().is_some());
                tally.add(*at, call, &decided, was_refused);
                if let Some(out) = &mut self.decisions {
                    write_decision(out, log, stamp, &decided)
                        .context("cannot write the decisions")?;
                }
            }
            Ok(())
        })?;
        if let Some(out) = self.decisions {
            out.flush().context("cannot write the decisions")?;
        }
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
    let (result, limit) = match (decision.refused_by(), decided.shadowed_by()) {
        (Some(limit), _) => ("limited", Some(limit)),
        (None, Some(limit)) => ("shadow", Some(limit)),
        (None, None) => ("allowed", None),
    };
    let row = Row {
        file: &log.summary.files[stamp.file()],
        line: stamp.line(),
        time: timestamp(stamp.time()),
        client: &decision.client.shown(),
        tier: decision.tier,
        result,
        limit,
        retry_after_ms: decision.wait(),
        delay_ms: decision.delay,
    };
    serde_json::to_writer(&mut out, &row)?;
    out.write_all(b"\n")
}
