//! Runs the script in this process, over a map that stands where Redis would.

mod journal;
mod keyspace;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use mlua::{Function, IntoLua, Lua, LuaString, Table, Value, Variadic};
use parking_lot::Mutex;

pub use self::journal::Journal;
use self::keyspace::{Keyspace, SHARDS};
use super::{
    Clock, Key, StoreError,
    clock::system_time,
    queue::{Queue, queue},
    script::{self, Batch, Job},
};

/// About a gigabyte. Past it, new clients get an error and known ones are still served.
const MAX_KEYS: usize = 5_000_000;
/// An idle key is freed at most this long after it expires.
const SWEEP_ROUND: Duration = Duration::from_secs(10);

/// What Redis gives its scripts, in terms of Lua 5.4.
const PRELUDE: &str = r#"
    local commands = ...
    struct, unpack = { pack = string.pack, unpack = string.unpack }, table.unpack
    redis = { call = function(name, ...) return commands[name](...) end }
    collectgarbage("generational")
"#;

#[derive(Clone)]
pub struct Embedded(Arc<Mutex<Interpreter>>);

impl Embedded {
    /// Idle keys are freed by a task on the current runtime.
    pub fn new() -> Result<Self, StoreError> {
        let interpreter = Interpreter::new(MAX_KEYS).map_err(StoreError::failed)?;
        let interpreter = Arc::new(Mutex::new(interpreter));
        tokio::spawn(sweep(Arc::downgrade(&interpreter)));
        Ok(Self(interpreter))
    }

    pub(super) async fn keys_beside(&self, key: Key) -> Vec<Key> {
        let mut keys = Vec::new();
        for shard in 0..SHARDS {
            let sibling = |name: &[u8]| key.sibling(str::from_utf8(name).ok()?);
            keys.extend(self.0.lock().keyspace().names(shard).filter_map(sibling));
            tokio::task::yield_now().await;
        }
        keys
    }

    pub(super) fn open(&self, clock: Clock) -> Queue {
        let (queue, mut backlog) = queue();
        let interpreter = Arc::clone(&self.0);
        tokio::spawn(async move {
            while let Some(jobs) = backlog.take().await {
                interpreter.lock().decide(jobs, &clock);
            }
        });
        queue
    }
}

async fn sweep(interpreter: Weak<Mutex<Interpreter>>) {
    let keys = metrics::gauge!("weir_embedded_keys");
    for shard in (0..SHARDS).cycle() {
        tokio::time::sleep(SWEEP_ROUND / SHARDS as u32).await;
        let Some(interpreter) = interpreter.upgrade() else { return };
        let interpreter = interpreter.lock();
        let mut keyspace = interpreter.keyspace();
        keyspace.sweep(shard, system_time());
        keys.set(keyspace.len() as f64);
    }
}

struct Interpreter {
    lua: Lua,
    script: Function,
    max_keys: usize,
}

impl Interpreter {
    fn new(max_keys: usize) -> mlua::Result<Self> {
        let lua = Lua::new();
        lua.set_app_data(Keyspace::default());
        lua.load(PRELUDE).call::<()>(commands(&lua)?)?;
        let source = format!("local KEYS, ARGV = ...; {}", script::SOURCE);
        let script = lua.load(source).set_name("decide.lua").into_function()?;
        Ok(Self { lua, script, max_keys })
    }

    fn keyspace(&self) -> mlua::AppDataRefMut<'_, Keyspace> {
        keyspace(&self.lua)
    }

    fn decide(&self, mut jobs: Vec<Job>, clock: &Clock) {
        if self.keyspace().len() >= self.max_keys {
            let keyspace = self.keyspace();
            let needs_room = |job: &mut Job| {
                let mut keys = job.plan.counters.iter().map(|counter| counter.key.as_str());
                keys.any(|key| keyspace.get(key.as_bytes()).is_none())
            };
            jobs.extract_if(.., needs_room).for_each(|job| job.answer(Err(StoreError::Full)));
        }
        for batch in Batch::group(jobs, |_, _| true) {
            match self.run(&batch, clock) {
                Ok(reply) => batch.answer(&reply.as_bytes()),
                Err(error) => batch.fail(&StoreError::failed(error)),
            }
        }
    }

    fn run(&self, batch: &Batch, clock: &Clock) -> mlua::Result<LuaString> {
        let (keys, packed) = batch.pack(clock);
        let keys = self.lua.create_sequence_from(keys.iter().map(Key::as_str))?;
        let arguments = self.lua.create_sequence_from([self.lua.create_string(packed)?])?;
        self.keyspace().set_time(system_time());
        self.script.call((keys, arguments))
    }
}

fn keyspace(lua: &Lua) -> mlua::AppDataRefMut<'_, Keyspace> {
    lua.app_data_mut().expect("the interpreter starts with a keyspace")
}

/// The commands that the script uses, in the forms that it uses.
fn commands(lua: &Lua) -> mlua::Result<Table> {
    let time = lua.create_function(|lua, ()| {
        let now = keyspace(lua).time();
        Ok([now / 1000, now % 1000 * 1000])
    })?;
    let mget = lua.create_function(|lua, keys: Variadic<LuaString>| {
        let keyspace = keyspace(lua);
        let values = keys.iter().map(|key| match keyspace.get(&key.as_bytes()) {
            Some(value) => lua.create_string(value)?.into_lua(lua),
            None => Ok(Value::Boolean(false)),
        });
        values.collect::<mlua::Result<Vec<_>>>()
    })?;
    // The third argument is PX with a lifetime, or KEEPTTL with none.
    let set = lua.create_function(
        |lua, (key, value, _, lifetime): (LuaString, LuaString, Value, Option<u64>)| {
            keyspace(lua).set(&key.as_bytes(), &value.as_bytes(), lifetime);
            Ok(())
        },
    )?;
    let del = lua.create_function(|lua, key: LuaString| {
        keyspace(lua).remove(&key.as_bytes());
        Ok(())
    })?;
    lua.create_table_from([("TIME", time), ("MGET", mget), ("SET", set), ("DEL", del)])
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::{
        limit::{Calendar, CounterId, Kind, Limit, Rate, Unit},
        store::{Action, Counter, Op, Plan},
    };

    #[test]
    fn a_full_store_still_serves_the_clients_that_it_knows() {
        let interpreter = Interpreter::new(2).unwrap();
        let rate = Rate { count: 5, period: Unit::Hour.period() };
        let limit = Limit { kind: Kind::SlidingWindow, rate };
        let used_by = |client: &str| {
            let id = CounterId::new("hour", &limit);
            let counters = vec![Counter {
                key: Key::new([client]),
                id,
                limit,
                calendar: Calendar::default(),
                op: Op::Take,
                amount: 1,
                extras: None,
            }];
            let plan = Arc::new(Plan { action: Action::Apply, counters, once: None });
            let (reply, mut outcome) = oneshot::channel();
            interpreter.decide(vec![Job { plan, store_time: None, reply }], &Clock::default());
            outcome.try_recv().unwrap().map(|outcome| outcome.readings[0].used)
        };
        assert_eq!(used_by("a").unwrap(), 1);
        assert_eq!(used_by("b").unwrap(), 1);
        assert!(matches!(used_by("c"), Err(StoreError::Full)));
        assert_eq!(used_by("a").unwrap(), 2);
    }
}
