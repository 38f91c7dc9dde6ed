//! How a server wants the script to be run. Servers that speak Redis's protocol differ in that, and
//! do not say so, so Weir finds out by running the real script on keys of its own.

use std::sync::LazyLock;

use itertools::Itertools;
use redis::{Cmd, RedisResult, Script, aio::MultiplexedConnection};

use super::discovery::Failure;
use crate::{
    limit::{CounterId, Kind, Limit, Millis, Period, Rate},
    store::{
        Counter, Key, Op, Plan,
        script::{self, Packed, Packer, Reply},
    },
};

/// The first lines that the script can have, best first. A `#!lua` line makes Redis refuse the
/// script outright on a replica or when memory is full, but some servers cannot compile one.
const FIRST_LINES: [&str; 3] = ["#!lua flags=allow-cross-slot-keys\n", "#!lua\n", ""];
/// Keys of so many slots all but surely lie on different shards, if the server hides any.
const PROBED_SLOTS: usize = 8;
/// A node with too few slots to find keys for in this many tries gets them one slot at a time.
const MAX_KEY_TRIES: usize = 100_000;

static SCRIPTS: LazyLock<[(String, Script); 3]> = LazyLock::new(|| {
    FIRST_LINES.map(|line| {
        let source = [line, script::SOURCE].concat();
        let script = Script::new(&source);
        (source, script)
    })
});

/// Which calls may share a run of the script, from the most to the least permissive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Batching {
    /// Any calls may, and one call may have keys of several slots.
    #[default]
    Any,
    /// Any calls for one node may. Keys of several slots then go as arguments, undeclared.
    Undeclared,
    /// Only calls of one slot may, and every key is declared.
    BySlot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect {
    /// A place in [`FIRST_LINES`].
    first_line: usize,
    pub batching: Batching,
}

impl Dialect {
    /// Gives a dialect that both servers understand.
    pub fn common(self, other: Self) -> Self {
        Self {
            first_line: self.first_line.max(other.first_line),
            batching: self.batching.max(other.batching),
        }
    }

    /// Makes a command that fails as the script would, such as when memory is full, but is cheap.
    pub fn trial(self, key: &str) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg([FIRST_LINES[self.first_line], "return 1"].concat()).arg(1).arg(key);
        command
    }

    /// Makes the command for one run. With `with_source`, it also teaches the server the script.
    pub fn command(self, prefix: &str, run: &Packed, undeclared: bool, with_source: bool) -> Cmd {
        let (Packed { keys, bytes, .. }, (source, script)) = (run, &SCRIPTS[self.first_line]);
        let mut command = Cmd::with_capacity(4 + keys.len(), 64 + 48 * keys.len() + bytes.len());
        match with_source {
            true => command.arg("EVAL").arg(source),
            false => command.arg("EVALSHA").arg(script.get_hash()),
        };
        // One key is declared, since some servers refuse a script with none. Redis 7.4 and Valkey
        // 8.0 look for a key of a moving slot in the slot of the command before. So this key is of
        // another slot than the first, and each moving slot then fails at its first read, and not
        // halfway through the writes.
        let declared = undeclared.then(|| keys.iter().find(|key| key.slot() != keys[0].slot()));
        command.arg(if undeclared { 1 } else { keys.len() });
        let mut name = prefix.to_owned();
        for key in declared.flatten().into_iter().chain(keys) {
            name.replace_range(prefix.len().., key.as_str());
            command.arg(&name);
        }
        command.arg(&bytes[..]);
        command
    }
}

/// Runs the script on one primary, to learn its dialect.
pub struct Probe<'a> {
    pub connection: &'a mut MultiplexedConnection,
    pub prefix: &'a str,
    pub now: Millis,
}

impl Probe<'_> {
    /// Finds the best dialect that works, with no better batching than `wanted`. `is_owned` says
    /// whether a slot is this primary's.
    pub async fn dialect(
        mut self,
        wanted: Batching,
        is_owned: impl Fn(u16) -> bool,
    ) -> Result<Dialect, Failure> {
        let seed = fastrand::u64(..).to_string();
        let keys = (0..MAX_KEY_TRIES).map(|number| Key::new(["probe", &seed, &number.to_string()]));
        let keys = keys.filter(|key| is_owned(key.slot())).unique_by(Key::slot);
        let keys = keys.take(PROBED_SLOTS).collect_vec();

        let mut causes = Vec::new();
        for first_line in 0..FIRST_LINES.len() {
            let plain = Dialect { first_line, batching: Batching::BySlot };
            match self.is_counted(plain, &keys[..keys.len().min(1)]).await {
                Ok(true) => {
                    let best = Dialect { batching: wanted, ..plain };
                    let may_work = wanted != Batching::BySlot && keys.len() > 1;
                    return match may_work {
                        false => Ok(plain),
                        true => match self.is_counted(best, &keys).await {
                            Ok(true) => Ok(best),
                            Err(error) if error.code().is_none() => Err(error.into()),
                            Ok(false) | Err(_) => Ok(plain),
                        },
                    };
                }
                Ok(false) => causes.push("it does not keep what the script writes".to_owned()),
                Err(error) if matches!(error.code(), Some("ERR")) => causes.push(error.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        let causes = causes.iter().unique().join("; ");
        Err(Failure::Lasting(format!("it cannot run Weir's script: {causes}")))
    }

    /// Charges all keys in one run, and says whether a run of each key alone then finds its charge.
    /// Those runs remove the keys.
    async fn is_counted(&mut self, dialect: Dialect, keys: &[Key]) -> RedisResult<bool> {
        let rate = Rate { count: 1, period: Period::Fixed(60_000) };
        let limit = Limit { kind: Kind::SlidingWindow, rate };
        let plan = |key: Key, op: Op| {
            Plan::applying(vec![Counter::new(key, CounterId::new("probe", &limit), limit, op, 1)])
        };
        let charges = keys.iter().map(|&key| plan(key, Op::Take)).collect_vec();
        let (run, undeclared) = (self.pack(&charges), dialect.batching == Batching::Undeclared);
        dialect.command(self.prefix, &run, undeclared, true).exec_async(self.connection).await?;

        let removals = keys.iter().map(|&key| [plan(key, Op::Clear)]).collect_vec();
        let mut commands = redis::pipe();
        for plan in &removals {
            commands.add_command(dialect.command(self.prefix, &self.pack(plan), false, false));
        }
        let replies: Vec<Vec<u8>> = commands.query_async(self.connection).await?;
        Ok(replies.iter().zip(&removals).all(|(reply, plan)| {
            let outcome =
                Reply::new(reply, plan.iter()).and_then(|mut it| it.next_outcome(&plan[0]));
            outcome.is_ok_and(|outcome| outcome.readings[0].change == -1)
        }))
    }

    fn pack(&self, plans: &[Plan]) -> Packed {
        let mut packer = Packer::new(self.now, false, false, plans.len(), plans.len());
        plans.iter().for_each(|plan| packer.add(plan, None));
        packer.finish()
    }
}
