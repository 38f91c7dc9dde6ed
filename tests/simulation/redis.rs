//! One simulated Redis server. It knows the commands that Weir's store sends, and runs the script
//! that it is given in a real Lua.

use std::{cell::RefCell, collections::BTreeMap, ops::Range};

use mlua::{Function, IntoLua, Lua, LuaString, Value, Variadic};

pub type Bytes = Vec<u8>;

const PRELUDE: &str = r#"
    local call = ...
    struct, unpack = { pack = string.pack, unpack = string.unpack }, table.unpack
    redis = { call = call, pcall = call }
"#;

thread_local! {
    static LUA: Lua = new_lua();
    /// Weir's script, compiled when a server is first sent it.
    static SCRIPT: RefCell<Option<Function>> = const { RefCell::new(None) };
}

/// What a server stores, and a replica of it or a file may have a copy of.
#[derive(Clone, Default)]
pub struct Data {
    /// Each value with its expiry.
    strings: BTreeMap<Bytes, (Bytes, u64)>,
    sorted_sets: BTreeMap<Bytes, BTreeMap<Bytes, f64>>,
}

/// The data and the time, in milliseconds and microseconds, of the script that is running.
type Running = (Data, u64, u64);

pub struct Server {
    pub data: Data,
    run_id: u64,
    keys_loaded: usize,
    /// It is taken to have started when it is first asked about itself.
    started: Option<u64>,
    knows_script: bool,
    /// The time of the last script, and how many ran before it in that millisecond. Each takes a
    /// microsecond.
    last_run: (u64, u64),
}

/// How the server presents itself, and whether one run may reach several slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Single,
    Cluster,
    /// One endpoint that hides shards.
    Sharded,
}

impl Shape {
    /// The slots of each node.
    pub fn slots(self) -> Vec<Range<u16>> {
        let bounds: &[u16] = if self == Self::Cluster { &[0, 8_192, 16_384] } else { &[0, 16_384] };
        bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }
}

fn bulk(bytes: impl AsRef<[u8]>) -> Bytes {
    [format!("${}\r\n", bytes.as_ref().len()).as_bytes(), bytes.as_ref(), b"\r\n"].concat()
}

fn list(items: impl IntoIterator<Item = Bytes>) -> Bytes {
    let items: Vec<Bytes> = items.into_iter().collect();
    [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
}

fn integer(number: impl std::fmt::Display) -> Bytes {
    format!(":{number}\r\n").into()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn slot(key: &[u8]) -> u16 {
    let tag = text(key).split(['{', '}']).nth(1).unwrap();
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16_384
}

impl Server {
    pub fn with(data: Data) -> Self {
        let keys_loaded = data.strings.len() + data.sorted_sets.len();
        Self {
            data,
            run_id: fastrand::u64(..),
            keys_loaded,
            started: None,
            knows_script: false,
            last_run: (0, 0),
        }
    }

    /// Carries out one command, and returns its reply as it goes on the wire.
    pub fn run(&mut self, command: &[Bytes], shape: Shape, now: u64) -> Bytes {
        let words: Vec<&[u8]> = command.iter().map(Vec::as_slice).collect();
        let sets = &mut self.data.sorted_sets;
        match words[..] {
            [b"INFO"] => bulk(format!(
                "redis_version:7.4.0\r\nrun_id:{}\r\nrole:master\r\ncluster_enabled:{}\r\n\
                 rdb_last_load_keys_loaded:{}\r\naof_enabled:0\r\nsecond_repl_offset:-1\r\n\
                 uptime_in_seconds:{}\r\n",
                self.run_id,
                u8::from(shape == Shape::Cluster),
                self.keys_loaded,
                (now - *self.started.get_or_insert(now)) / 1000,
            )),
            [b"CLUSTER", b"INFO"] => bulk("cluster_state:ok\r\n"),
            [b"CLUSTER", b"SLOTS"] => {
                list(shape.slots().into_iter().enumerate().map(|(node, slots)| {
                    list([
                        integer(slots.start),
                        integer(slots.end - 1),
                        list([bulk("redis"), integer(node)]),
                    ])
                }))
            }
            [b"EVAL", source, ..] if source.ends_with(b"return 1") => integer(1),
            [b"EVALSHA", ..] if !self.knows_script => b"-NOSCRIPT No matching script\r\n".into(),
            [name @ (b"EVAL" | b"EVALSHA"), source, count, ref arguments @ ..] => {
                let (keys, arguments) = arguments.split_at(text(count).parse().unwrap());
                if shape != Shape::Single && keys.iter().any(|key| slot(key) != slot(keys[0])) {
                    return b"-CROSSSLOT Keys in request don't hash to the same slot\r\n".into();
                }
                self.knows_script = true;
                self.run_script((name == b"EVAL").then_some(source), keys, arguments, now)
            }
            [b"ZADD", key, b"XX", b"INCR", b"0", member] => {
                let score = sets.get(key).and_then(|set| set.get(member));
                score.map_or(b"$-1\r\n".into(), |score| bulk(score.to_string()))
            }
            [b"ZADD", key, b"INCR", b"1", member] => {
                let score = sets.entry(key.into()).or_default().entry(member.into()).or_default();
                *score += 1.0;
                bulk(score.to_string())
            }
            [b"ZADD", key, score, member] => {
                sets.entry(key.into())
                    .or_default()
                    .insert(member.into(), text(score).parse().unwrap());
                integer(1)
            }
            [b"ZREM", key, member] => {
                integer(u8::from(sets.get_mut(key).and_then(|set| set.remove(member)).is_some()))
            }
            [b"ZREVRANGE", key, b"0", b"-1", b"WITHSCORES"] => {
                let members = sets.get(key).into_iter().flatten();
                list(members.flat_map(|(member, score)| [bulk(member), bulk(score.to_string())]))
            }
            // No story lasts until a sorted set expires or needs trimming.
            [b"PEXPIRE" | b"ZREMRANGEBYRANK", ..] => integer(1),
            [b"PING" | b"CLIENT", ..] => b"+OK\r\n".into(),
            _ => panic!("the simulated Redis lacks {}", text(words[0])),
        }
    }

    fn run_script(
        &mut self,
        source: Option<&[u8]>,
        keys: &[&[u8]],
        arguments: &[&[u8]],
        now: u64,
    ) -> Bytes {
        LUA.with(|lua| {
            let script = SCRIPT.with_borrow_mut(|script| {
                let compile = || {
                    let (_first_line, source) = text(source.unwrap()).split_once('\n').unwrap();
                    lua.load(format!("local KEYS, ARGV = ...; {source}")).into_function().unwrap()
                };
                script.get_or_insert_with(compile).clone()
            });
            let table = |items: &[&[u8]]| {
                lua.create_sequence_from(items.iter().map(|it| lua.create_string(it).unwrap()))
                    .unwrap()
            };
            let (time, runs) = self.last_run;
            self.last_run = (now, if time == now { (runs + 1).min(999) } else { 0 });
            lua.set_app_data::<Running>((std::mem::take(&mut self.data), now, self.last_run.1));
            let reply: Vec<LuaString> = script.call((table(keys), table(arguments))).unwrap();
            (self.data, ..) = lua.remove_app_data::<Running>().unwrap();
            list(reply.iter().map(|part| bulk(part.as_bytes())))
        })
    }
}

fn new_lua() -> Lua {
    let lua = Lua::new();
    let call = lua.create_function(|lua, words: Variadic<LuaString>| {
        let words: Vec<Bytes> = words.iter().map(|word| word.as_bytes().to_vec()).collect();
        let (Data { strings, .. }, now, micros) = &mut *lua.app_data_mut::<Running>().unwrap();
        let micros = *micros;
        let get = |key: &Bytes| match strings.get(key).filter(|(_, expires)| expires > now) {
            Some((value, _)) => Value::String(lua.create_string(value).unwrap()),
            None => Value::Boolean(false),
        };
        match (text(&words[0]), &words[1..]) {
            ("TIME", []) => return [*now / 1000, *now % 1000 * 1000 + micros].into_lua(lua),
            ("GET", [key]) => return Ok(get(key)),
            ("MGET", keys) => return keys.iter().map(get).collect::<Vec<_>>().into_lua(lua),
            ("SET", [key, value, _keep_ttl]) => strings.get_mut(key).unwrap().0 = value.clone(),
            ("SET", [key, value, _px, lifetime]) => {
                strings.insert(
                    key.clone(),
                    (value.clone(), *now + text(lifetime).parse::<u64>().unwrap()),
                );
            }
            ("PEXPIRE", [key, lifetime, _gt]) => {
                let (_, expires) = strings.get_mut(key).unwrap();
                *expires = (*now + text(lifetime).parse::<u64>().unwrap()).max(*expires);
            }
            ("DEL", [key]) => drop(strings.remove(key)),
            (name, _) => panic!("scripts in the simulated Redis lack {name}"),
        }
        Ok(Value::Nil)
    });
    lua.load(PRELUDE).call::<()>(call.unwrap()).unwrap();
    lua
}
