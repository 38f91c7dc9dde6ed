//! Gives the checks of Redis what they need to try the real script on a server.

use itertools::Itertools;

use crate::{
    counters::{
        Counter, Op, Plan,
        script::{self, Packer, Reply},
    },
    limit::{CounterId, Kind, Limit, Millis, Period, Rate},
    storage::{Key, redis::Script},
};

pub const SCRIPT: Script = Script { source: script::source, charge, clear, was_charged };

fn charge(keys: &[Key], now: Millis) -> Vec<u8> {
    pack(&keys.iter().map(|&key| plan(key, Op::Take)).collect_vec(), now)
}

fn clear(key: Key, now: Millis) -> Vec<u8> {
    pack(&[plan(key, Op::Clear)], now)
}

fn was_charged(key: Key, reply: &[u8]) -> bool {
    let plan = plan(key, Op::Clear);
    let outcome = Reply::new(reply, [&plan].into_iter()).and_then(|mut it| it.next_outcome(&plan));
    outcome.is_ok_and(|outcome| outcome.readings[0].change == -1)
}

fn plan(key: Key, op: Op) -> Plan {
    let rate = Rate { count: 1, period: Period::Fixed(60_000) };
    let limit = Limit { kind: Kind::SlidingWindow, rate };
    Plan::applying(vec![Counter::new(key, CounterId::new("probe", &limit), limit, op, 1)])
}

fn pack(plans: &[Plan], now: Millis) -> Vec<u8> {
    let mut packer = Packer::new(now, false, false, plans.len(), plans.len());
    plans.iter().for_each(|plan| packer.add(plan, None));
    packer.finish().bytes
}
