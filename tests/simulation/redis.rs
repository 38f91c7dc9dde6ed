//! One simulated Redis server. It knows the commands that Weir's store sends, and runs the script
//! that it is given in a real Lua.

use std::{cell::RefCell, collections::BTreeMap, ops::Range, time::Duration};

use mlua::{Function, IntoLua, Lua, LuaString, Value, Variadic};

pub type Bytes = Vec<u8>;

pub const NO_LIST: &[u8] = b"*-1\r\n";
const NO_STRING: &[u8] = b"$-1\r\n";
const OK: &[u8] = b"+OK\r\n";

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
    streams: BTreeMap<Bytes, Stream>,
}

impl Data {
    /// Gives a value with its expiry, unless that has passed.
    fn string(&mut self, key: &[u8], now: u64) -> Option<&mut (Bytes, u64)> {
        self.strings.get_mut(key).filter(|(_, expires)| *expires > now)
    }
}

#[derive(Clone, Default)]
struct Stream {
    /// Each entry's field and value, by its ID.
    entries: BTreeMap<(u64, u64), [Bytes; 2]>,
    last_id: (u64, u64),
}

impl Stream {
    /// Gives up to `count` entries from this ID on, each as it goes on the wire.
    fn read(&self, first: (u64, u64), count: &[u8]) -> Vec<Bytes> {
        let entries = self.entries.range(first..).take(number(count) as usize);
        entries.map(|(&id, fields)| list([write_id(id), list(fields.iter().map(bulk))])).collect()
    }
}

/// What a server remembers of one connection.
#[derive(Default)]
pub struct Transaction {
    /// Each watched key, with the value and the expiry that it had.
    watched: Vec<(Bytes, Option<(Bytes, u64)>)>,
    /// The commands since MULTI.
    queued: Option<Vec<Vec<Bytes>>>,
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

fn number(bytes: &[u8]) -> u64 {
    text(bytes).parse().unwrap()
}

fn read_id(bytes: &[u8]) -> (u64, u64) {
    let (time, place) = text(bytes).split_once('-').unwrap();
    (time.parse().unwrap(), place.parse().unwrap())
}

fn write_id((time, place): (u64, u64)) -> Bytes {
    bulk(format!("{time}-{place}"))
}

/// Says how long a command waits for an entry, if it is one that waits. Until then, it is to be run
/// again whenever it has given [`NO_LIST`] and a stream has grown.
pub fn blocking_time(command: &[Bytes]) -> Option<Duration> {
    let option = command.windows(2).find(|pair| command[0] == b"XREAD" && pair[0] == b"BLOCK")?;
    Some(Duration::from_millis(number(&option[1])))
}

fn slot(key: &[u8]) -> u16 {
    let tag = text(key).split(['{', '}']).nth(1).unwrap();
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16_384
}

impl Server {
    pub fn with(data: Data) -> Self {
        let keys_loaded = data.strings.len() + data.sorted_sets.len() + data.streams.len();
        Self {
            data,
            run_id: fastrand::u64(..),
            keys_loaded,
            started: None,
            knows_script: false,
            last_run: (0, 0),
        }
    }

    /// Takes one command of a connection, and returns its reply as it goes on the wire.
    pub fn run(
        &mut self,
        command: &[Bytes],
        transaction: &mut Transaction,
        shape: Shape,
        now: u64,
    ) -> Bytes {
        let mut value_of = |key: &[u8]| self.data.string(key, now).cloned();
        match (text(&command[0]), &mut transaction.queued) {
            ("EXEC", Some(_)) => {
                let Transaction { watched, queued } = std::mem::take(transaction);
                if watched.iter().any(|(key, value)| value_of(key) != *value) {
                    return NO_LIST.into();
                }
                return list(queued.unwrap().iter().map(|it| self.carry_out(it, shape, now)));
            }
            (_, Some(queued)) => {
                queued.push(command.to_vec());
                return b"+QUEUED\r\n".into();
            }
            ("MULTI", None) => transaction.queued = Some(Vec::new()),
            ("WATCH", None) => {
                transaction.watched.extend(command[1..].iter().map(|it| (it.clone(), value_of(it))))
            }
            ("UNWATCH", None) => transaction.watched.clear(),
            _ => return self.carry_out(command, shape, now),
        }
        OK.into()
    }

    fn carry_out(&mut self, command: &[Bytes], shape: Shape, now: u64) -> Bytes {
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
                        // With no host, it is the one that was asked.
                        list([bulk(""), integer(node)]),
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
                score.map_or(NO_STRING.into(), |score| bulk(score.to_string()))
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
            // No story lasts until a sorted set needs trimming.
            [b"ZREMRANGEBYRANK", ..] => integer(1),
            [b"PING" | b"CLIENT", ..] => OK.into(),
            [[b'X', ..], ..] => self.run_on_stream(&words, now),
            _ => self.run_on_strings(&words, now),
        }
    }

    fn run_on_strings(&mut self, words: &[&[u8]], now: u64) -> Bytes {
        let data = &mut self.data;
        match *words {
            [b"GET", key] => data.string(key, now).map_or(NO_STRING.into(), |it| bulk(&it.0)),
            [b"SET", key, value, ref options @ ..] => {
                if options.contains(&&b"NX"[..]) && data.string(key, now).is_some() {
                    return NO_STRING.into();
                }
                let lifetime = options.windows(2).find(|pair| pair[0] == b"PX");
                let expires = lifetime.map_or(u64::MAX, |pair| now + number(pair[1]));
                data.strings.insert(key.into(), (value.into(), expires));
                OK.into()
            }
            [b"INCRBY", key, amount] => {
                let old = data.string(key, now).map(|(value, expires)| (number(value), *expires));
                let (sum, expires) = old.unwrap_or((0, u64::MAX));
                let sum = sum + number(amount);
                data.strings.insert(key.into(), (sum.to_string().into(), expires));
                integer(sum)
            }
            [b"PEXPIRE", key, lifetime] => {
                let string = data.string(key, now).map(|it| it.1 = now + number(lifetime));
                // No story lasts until a sorted set or a stream expires.
                let is_other = data.sorted_sets.contains_key(key) || data.streams.contains_key(key);
                integer(u8::from(string.is_some() || is_other))
            }
            // COUNT is only a hint, so one step may give all keys.
            [b"SCAN", b"0", b"MATCH", [start @ .., b'*'], b"COUNT", _, b"TYPE", b"string"] => {
                let found = data
                    .strings
                    .iter()
                    .filter(|(key, (_, expires))| key.starts_with(start) && *expires > now);
                list([bulk("0"), list(found.map(|(key, _)| bulk(key)))])
            }
            _ => panic!("the simulated Redis lacks this {}", text(words[0])),
        }
    }

    fn run_on_stream(&mut self, words: &[&[u8]], now: u64) -> Bytes {
        let streams = &mut self.data.streams;
        match *words {
            [b"XADD", key, b"*", field, value] => {
                let Stream { entries, last_id } = streams.entry(key.into()).or_default();
                *last_id = (now, 0).max((last_id.0, last_id.1 + 1));
                entries.insert(*last_id, [field.into(), value.into()]);
                write_id(*last_id)
            }
            [b"XTRIM", key, b"MINID", first] => {
                integer(streams.get_mut(key).map_or(0, |Stream { entries, .. }| {
                    let kept = entries.split_off(&read_id(first));
                    std::mem::replace(entries, kept).len()
                }))
            }
            [b"XRANGE", key, b"-", b"+", b"COUNT", count] => {
                list(streams.get(key).into_iter().flat_map(|stream| stream.read((0, 0), count)))
            }
            [b"XREAD", b"COUNT", count, .., b"STREAMS", key, after] => {
                let (time, place) = read_id(after);
                let entries = streams.get(key).map(|stream| stream.read((time, place + 1), count));
                let entries = entries.filter(|entries| !entries.is_empty());
                entries.map_or(NO_LIST.into(), |entries| list([list([bulk(key), list(entries)])]))
            }
            _ => panic!("the simulated Redis lacks this {}", text(words[0])),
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
