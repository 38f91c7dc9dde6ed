//! Runs the script in this process, on an interpreter that each thread has to itself.

use mlua::{Function, Lua, LuaString, Table, Value};

use super::{Packed, source::SOURCE_FOR_THIS_PROCESS};
use crate::storage::{Key, StoreError};

/// This gives the script, in terms of Lua 5.4, what it finds in Redis.
const PRELUDE: &str = r#"
    struct = { pack = string.pack, unpack = string.unpack }
    unpack = table.unpack
    collectgarbage("generational")
"#;

thread_local! {
    static INTERPRETER: mlua::Result<(Lua, Function)> = start();
}

fn start() -> mlua::Result<(Lua, Function)> {
    let lua = Lua::new();
    lua.load(PRELUDE).exec()?;
    let script = lua.load(SOURCE_FOR_THIS_PROCESS.as_str()).set_name("script").into_function()?;
    Ok((lua, script))
}

/// Returns the parts of the script's reply. `read` must pass a key's value to the function that it is given.
pub fn run_in_process(
    packed: &Packed,
    mut read: impl FnMut(&Key, &mut dyn FnMut(&[u8])),
) -> Result<Vec<Vec<u8>>, StoreError> {
    let run = |(lua, script): &(Lua, Function)| {
        let values = lua.create_table_with_capacity(packed.keys.len(), 0)?;
        for key in &packed.keys {
            let mut value = Ok(Value::Boolean(false));
            read(key, &mut |bytes| value = lua.create_string(bytes).map(Value::String));
            values.raw_push(value?)?;
        }
        let reply: Table = script.call((lua.create_string(&packed.bytes)?, values))?;
        reply.sequence_values::<LuaString>().map(|part| Ok(part?.as_bytes().to_vec())).collect()
    };
    let reply =
        INTERPRETER.with(|interpreter| interpreter.as_ref().map_err(Clone::clone).and_then(run));
    reply.map_err(StoreError::failed)
}
