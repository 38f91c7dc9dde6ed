//! Puts the files in lua/ together into one script.
//!
//! A Redis script cannot load another. So each file becomes a branch of one function,
//! `load_module(name, ...)`, which runs the file with those arguments and returns what it returns.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex_lite::{Captures, Regex};

use super::protocol;

macro_rules! modules {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("lua/", $name, ".lua")))),*] };
}

/// Those that a plain call needs come first, since `load_module` tries the names in order.
const MODULES: &[(&str, &str)] = &modules![
    "batch",
    "pack_record",
    "window",
    "bucket",
    "quota",
    "origins",
    "find_record",
    "call",
    "records",
    "counters",
    "steps",
    "receipts",
    "pace",
    "fair",
    "priority",
    "adapt",
    "late",
    "regions",
    "merge",
    "long_division",
];

pub static SOURCE_FOR_REDIS: LazyLock<String> =
    LazyLock::new(|| assemble(include_str!("lua/in_redis.lua")));
pub static SOURCE_FOR_THIS_PROCESS: LazyLock<String> =
    LazyLock::new(|| assemble(include_str!("lua/in_process.lua")));

fn assemble(start: &str) -> String {
    let mut source = "local function load_module(module, ...)\n".to_owned();
    source.extend(
        MODULES.iter().map(|(name, text)| format!("if module == '{name}' then\n{text}end\n")),
    );
    source.extend(["end\n", start]);

    let values: HashMap<String, String> = protocol::names().into_iter().collect();
    let name = Regex::new(r"\b[A-Z]+\.[A-Z][A-Z_0-9]*").expect("the pattern is valid");
    let value = |found: &Captures<'_>| {
        values.get(&found[0]).unwrap_or_else(|| panic!("protocol.rs lacks {}", &found[0]))
    };
    name.replace_all(&source, value).into_owned()
}
