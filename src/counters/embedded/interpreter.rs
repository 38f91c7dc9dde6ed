//! The script in this process, over a map that stands where Redis would.

use mlua::{Function, IntoLua, Lua, LuaString, Table, Value, Variadic};

use super::keyspace::{Keyspace, SHARDS};
use crate::{
    counters::{
        Outcome, Plan, script,
        script::{Batch, MAX_BATCH_COUNTERS, Packed, Packer, Reply},
        table::Fullness,
    },
    limit::Millis,
    storage::{Clock, Key, StoreError, system_time},
};

/// What Redis gives its scripts, in terms of Lua 5.4.
const PRELUDE: &str = r#"
    local commands = ...
    struct, unpack = { pack = string.pack, unpack = string.unpack }, table.unpack
    local function call(name, ...) return commands[name](...) end
    redis = { call = call, pcall = call }
    collectgarbage("generational")
"#;

pub struct Interpreter {
    lua: Lua,
    script: Function,
}

impl Interpreter {
    /// Makes an interpreter whose keys may take any amount of memory.
    pub fn new() -> Result<Self, StoreError> {
        Self::within(usize::MAX)
    }

    pub(super) fn within(max_bytes: usize) -> Result<Self, StoreError> {
        let load = || {
            let lua = Lua::new();
            lua.set_app_data(Keyspace::new(max_bytes));
            lua.load(PRELUDE).call::<()>(commands(&lua)?)?;
            let source = format!("local KEYS, ARGV = ...; {}", script::SOURCE);
            let script = lua.load(source).set_name("decide.lua").into_function()?;
            mlua::Result::Ok(Self { lua, script })
        };
        load().map_err(StoreError::failed)
    }

    /// Carries out the plans in order, each at its time. The more there are, the less each costs.
    pub fn decide(&self, mut plans: &[(Millis, Plan)]) -> Result<Vec<Outcome>, StoreError> {
        let mut outcomes = Vec::with_capacity(plans.len());
        while let Some(&(now, _)) = plans.first() {
            let mut counters = 0;
            let fitting = plans.iter().take_while(|(_, plan)| {
                counters += plan.counters.len();
                counters <= MAX_BATCH_COUNTERS
            });
            let batch;
            (batch, plans) = plans.split_at(fitting.count().max(1));
            let mut packer = Packer::new(now, true, false, batch.len(), counters);
            batch.iter().for_each(|(now, plan)| packer.add_at(plan, *now));
            let reply = self.run(&packer.finish(), now)?;
            let reply = reply.as_bytes();
            let mut reply = Reply::new(&reply, batch.iter().map(|(_, plan)| plan))?;
            for (now, plan) in batch {
                reply.now = *now;
                outcomes.push(reply.next_outcome(plan)?);
            }
        }
        Ok(outcomes)
    }

    /// Frees the keys that have expired by then.
    pub fn sweep(&self, now: Millis) {
        (0..SHARDS).for_each(|shard| self.keyspace().sweep(shard, now));
    }

    /// Carries out a plan on keys that are kept elsewhere, and leaves their new values in `values`.
    pub(in crate::counters) fn decide_on(
        &self,
        plan: Plan,
        now: Millis,
        values: &mut [(Key, Box<[u8]>)],
    ) -> Result<Outcome, StoreError> {
        for (key, value) in values.iter().filter(|(_, value)| !value.is_empty()) {
            self.keyspace().set(key.as_bytes(), value, None);
        }
        let outcomes = self.decide(&[(now, plan)]);
        for (key, value) in values {
            *value = self.keyspace().remove(key.as_bytes()).unwrap_or_default();
        }
        Ok(outcomes?.remove(0))
    }

    pub(super) fn answer(&self, batch: Batch, clock: &Clock) {
        let reply = match self.run(&batch.pack(clock, false), system_time()) {
            Ok(reply) => reply.as_bytes(),
            Err(error) => return batch.fail(&error),
        };
        let Some((mut reply, jobs)) = batch.read(&reply) else { return };
        let mut keyspace = self.keyspace();
        for job in jobs {
            let result = reply.next_outcome(&job.plan);
            if let Ok(outcome) = &result {
                Fullness::of_keys(&job.plan, outcome, |key, fullness| {
                    keyspace.raise_fullness(key.as_bytes(), fullness);
                });
            }
            job.answer(result);
        }
    }

    pub(super) fn keyspace(&self) -> mlua::AppDataRefMut<'_, Keyspace> {
        keyspace(&self.lua)
    }

    fn run(
        &self,
        Packed { keys, bytes, .. }: &Packed,
        now: Millis,
    ) -> Result<LuaString, StoreError> {
        self.keyspace().set_time(now);
        let run = || {
            let keys = self.lua.create_sequence_from(keys.iter().map(Key::as_str))?;
            let arguments = self.lua.create_sequence_from([self.lua.create_string(bytes)?])?;
            self.script.call((keys, arguments))
        };
        run().map_err(StoreError::failed)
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
