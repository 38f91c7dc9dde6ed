//! Gives the checks of Redis what they need to try the real script on a server.

use itertools::Itertools;

use crate::{
    counters::{
        Counter, Op, Plan,
        script::{self, Packed, Packer, Reply},
    },
    limit::{CounterId, Kind, Limit, Millis, Period, Rate},
    storage::{Key, redis::Script},
};

pub const SCRIPT: Script =
    Script { source: || &script::SOURCE_FOR_REDIS, charge, clear, was_charged };

fn charge(keys: &[Key], now: Millis) -> Vec<u8> {
    pack(&keys.iter().map(|&key| plan(key, Op::Take)).collect_vec(), now).bytes
}

fn clear(key: Key, now: Millis) -> Vec<u8> {
    pack(&[plan(key, Op::Clear)], now).bytes
}

fn was_charged(key: Key, reply: &[Vec<u8>]) -> bool {
    let plans = [plan(key, Op::Clear)];
    let packed = pack(&plans, 0);
    let outcome = Reply::new(&packed, reply).and_then(|mut reply| reply.next_outcome(&plans[0]));
    outcome.is_ok_and(|outcome| outcome.readings[0].change == -1)
}

fn plan(key: Key, op: Op) -> Plan {
    let rate = Rate { count: 1, period: Period::Fixed(60_000) };
    let limit = Limit { kind: Kind::SlidingWindow, rate };
    Plan::applying(vec![Counter::new(key, CounterId::new("probe", &limit), limit, op, 1)])
}

fn pack(plans: &[Plan], now: Millis) -> Packed {
    let mut packer = Packer::new(now, false, plans.len());
    plans.iter().for_each(|plan| packer.add(plan, None));
    packer.finish()
}
