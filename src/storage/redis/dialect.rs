//! How a server wants the script to be run. Servers that speak Redis's protocol differ in that, and
//! do not say so, so Weir finds out by running the real script on keys of its own.

use itertools::Itertools;
use redis::{Cmd, RedisResult, aio::MultiplexedConnection};

use super::discovery::Failure;
use crate::{limit::Millis, storage::Key};

/// The first lines that the script can have, best first. A `#!lua` line makes Redis refuse the
/// script outright on a replica or when memory is full, but some servers cannot compile one.
const FIRST_LINES: [&str; 3] = ["#!lua flags=allow-cross-slot-keys\n", "#!lua\n", ""];
/// Keys of so many slots all but surely lie on different shards, if the server hides any.
const PROBED_SLOTS: usize = 8;
/// A node with too few slots to find keys for in this many tries gets them one slot at a time.
const MAX_KEY_TRIES: usize = 100_000;

/// The script that every primary must be able to run, with the means to try it.
#[derive(Clone, Copy)]
pub struct Script {
    pub source: fn() -> &'static str,
    /// Makes the input of a run that charges each of these keys, at about this time.
    pub charge: fn(&[Key], Millis) -> Vec<u8>,
    /// Makes the input of a run that removes one key.
    pub clear: fn(Key, Millis) -> Vec<u8>,
    /// Says whether the reply to that run shows that the key had been charged.
    pub was_charged: fn(Key, &[Vec<u8>]) -> bool,
}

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
}

/// Makes the commands that run the script.
pub struct ScriptCommands {
    script: Script,
    key_prefix: String,
    /// For each of the [`FIRST_LINES`], the whole source and its hash.
    variants: [(String, String); FIRST_LINES.len()],
}

/// How one command passes its keys and the script.
#[derive(Clone, Copy, Default)]
pub struct RunOptions {
    /// The keys go as arguments.
    pub undeclared: bool,
    /// The command also teaches the server the script.
    pub with_source: bool,
}

impl ScriptCommands {
    pub(super) fn new(script: Script, key_prefix: &str) -> Self {
        let source = (script.source)();
        let variants = FIRST_LINES.map(|line| {
            let source = [line, source].concat();
            let hash = redis::Script::new(&source).get_hash().to_owned();
            (source, hash)
        });
        Self { script, key_prefix: key_prefix.into(), variants }
    }

    /// Makes the command for one run on these keys.
    pub fn run(&self, dialect: Dialect, keys: &[Key], input: &[u8], options: RunOptions) -> Cmd {
        let (RunOptions { undeclared, with_source }, prefix) = (options, &self.key_prefix);
        let (source, hash) = &self.variants[dialect.first_line];
        let mut command = Cmd::with_capacity(4 + keys.len(), 64 + 48 * keys.len() + input.len());
        match with_source {
            true => command.arg("EVAL").arg(source),
            false => command.arg("EVALSHA").arg(hash),
        };
        // One key is declared, since some servers refuse a script with none. in_redis.lua says why
        // it is of another slot than the first.
        let declared = undeclared.then(|| keys.iter().find(|key| key.slot() != keys[0].slot()));
        command.arg(if undeclared { 1 } else { keys.len() });
        let mut name = prefix.to_owned();
        for key in declared.flatten().into_iter().chain(keys) {
            name.replace_range(prefix.len().., key.as_str());
            command.arg(&name);
        }
        command.arg(input);
        command
    }
}

/// Runs the script on one primary, to learn its dialect.
pub struct Probe<'a> {
    pub connection: &'a mut MultiplexedConnection,
    pub commands: &'a ScriptCommands,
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
        let (commands, script) = (self.commands, self.commands.script);
        let undeclared = dialect.batching == Batching::Undeclared;
        let options = RunOptions { undeclared, with_source: true };
        let charge = commands.run(dialect, keys, &(script.charge)(keys, self.now), options);
        charge.exec_async(self.connection).await?;

        let mut removals = redis::pipe();
        for &key in keys {
            let input = (script.clear)(key, self.now);
            removals.add_command(commands.run(dialect, &[key], &input, RunOptions::default()));
        }
        let replies: Vec<Vec<Vec<u8>>> = removals.query_async(self.connection).await?;
        Ok(keys.iter().zip(&replies).all(|(&key, reply)| (script.was_charged)(key, reply)))
    }
}
