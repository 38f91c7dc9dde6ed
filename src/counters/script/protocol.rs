//! The codes and layouts that Rust and the script share. The script gets each by a name such as
//! `OP.TAKE` or `LAYOUT.STEP`, which `source` replaces with its value.
//!
//! A batch is a [`Header`], then the [`LimitEntry`]s that its calls refer to, and then the calls. A
//! plain call is one [`Entry`] for each of its keys. Any other is an [`Entry`], a [`CallEntry`] and
//! a [`StepEntry`] for each counter. Positions count bytes from 1, as Lua does.

use bytes::{Buf, BufMut};

use super::record::{SLOT_BYTES, record_layout, slot_layout};
use crate::{
    counters::{Cause, Op},
    limit::{
        CounterId, EARLY_REPORT_MEMORY, FOREVER, Kind, MAX_AMOUNT, Millis, RESERVATION_MEMORY,
        RETRY_MEMORY,
    },
};

/// A key outlives its last record by this long.
pub const LINGER: Millis = 1_000;
/// It lingers longer when the clock that decides is not the one that expires it.
pub const LINGER_ON_CALLERS_TIME: Millis = 60_000;
/// A century caps every wait, so that a record's end fits its six bytes.
const LONGEST_WAIT: Millis = 3_155_760_000_000;
const WINDOW_SLOTS: u64 = 32;
/// Each loss of data has a number, and its companion records are numbered from here.
const FIRST_LOSS: u64 = 1 << 20;

/// The numbers of all other companions are below this.
const COMPANIONS: u64 = 1 << 10;
/// This is the id of the record that origins.lua describes. It is part of stored format 1.
pub const ORIGINS_ID: CounterId = CounterId([0, 0, 0, 0, 255]);

/// In a reply, this byte begins a call that has readings. No record begins with it.
pub const READINGS_FOLLOW: u8 = 255;
/// These two stand in the place of a wait.
pub const NEVER: f64 = -1.0;
pub const WRONG_CALENDAR: f64 = -2.0;

/// Says how wide the slots of a sliding window of this period are.
pub fn slot_width(period: Millis) -> Millis {
    period.div_ceil(WINDOW_SLOTS)
}

/// Gives the id of the record in which the script notes how one loss of a counter is mended.
pub fn loss_record(counter: CounterId, loss: u32) -> CounterId {
    let id = number_of(counter) + FIRST_LOSS + u64::from(loss);
    let bytes = id.to_le_bytes();
    CounterId(std::array::from_fn(|place| bytes[place]))
}

/// Says whether a record is the counter's own, or one that goes with it.
pub fn is_companion(record: CounterId, counter: CounterId) -> bool {
    number_of(record).wrapping_sub(number_of(counter)) < COMPANIONS
}

fn number_of(id: CounterId) -> u64 {
    (&id.0[..]).get_uint_le(id.0.len())
}

/// What an [`Entry`] stands for. The tags of calls come first.
#[derive(Clone, Copy)]
pub enum Tag {
    /// One key of a plain call, whose `argument` is the position of its first limit. More follow.
    Key,
    /// The same, for the call's last key.
    LastKey,
    /// A call that comes as steps. Its `key` is the one that remembers retries, or 0.
    Steps,
    /// The calls after it are decided at the time in its `argument`, as when a log is replayed.
    Time,
    /// A value from a backup follows, whose length is in its `argument`. It is merged into the key,
    /// and answered as a plain call is.
    Merge,
    /// There are other regions. This comes first, and a [`RegionsEntry`] follows.
    Regions,
    /// The next call is from another region, and an [`OriginEntry`] says where it lies.
    Origin,
}

/// How a counter is shared with other regions.
#[derive(Clone, Copy)]
pub enum Sharing {
    None,
    /// While a region is cut off, the others each go by what they know.
    Unchecked,
    /// They each keep to a share that follows where the client has called.
    ByTraffic,
    /// They each keep to an even share.
    Even,
}

#[derive(Clone, Copy)]
pub enum ActionCode {
    Apply,
    Look,
    GiveBack,
}

/// A value that Lua's `struct` can read or write.
trait Field: Sized {
    const FORMAT: &str;
    fn put(self, bytes: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

/// A time or a position, in six bytes.
pub struct U48(pub u64);

macro_rules! fields {
    ($($type:ty = $format:literal in $bytes:literal, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Field for $type {
            const FORMAT: &str = $format;

            fn put(self, bytes: &mut Vec<u8>) {
                bytes.put_uint_le($to_bits(self), $bytes);
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                bytes.try_get_uint_le($bytes).ok().map($from_bits)
            }
        }
    )*};
}

fields! {
    bool = "B" in 1, u64::from, |bits| bits > 0;
    u8 = "B" in 1, u64::from, |bits| bits as u8;
    u16 = "H" in 2, u64::from, |bits| bits as u16;
    U48 = "I6" in 6, |U48(bits)| bits, U48;
    f64 = "d" in 8, f64::to_bits, f64::from_bits;
    CounterId = "I5" in 5,
        number_of,
        |bits: u64| CounterId(std::array::from_fn(|place| bits.to_le_bytes()[place]));
}

/// Defines structs that travel as their fields in order, and lists them in `layouts`.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident as $lua:literal { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            pub struct $name { $($(#[$note])* pub $field: $type,)* }

            #[allow(dead_code, reason = "each layout travels one way only")]
            impl $name {
                pub fn put(self, bytes: &mut Vec<u8>) {
                    $(self.$field.put(bytes);)*
                }

                pub fn take(bytes: &mut &[u8]) -> Option<Self> {
                    Some(Self { $($field: Field::take(bytes)?,)* })
                }
            }
        )*

        /// Lists each layout's name in the script, with its format.
        fn layouts() -> Vec<(&'static str, String)> {
            vec![$(($lua, ["<", $(<$type>::FORMAT),*].concat())),*]
        }
    };
}

layouts! {
    Header as "HEADER" {
        /// The caller's time.
        now: f64,
        /// The script goes by that time, and not by the store's clock.
        uses_callers_time: bool,
        first_entry: U48,
    }

    /// A limit, and what is done to its counter. Calls that do the same share one.
    LimitEntry as "LIMIT" {
        id: CounterId,
        kind: u8,
        op: u8,
        is_shadow: bool,
        is_alternative: bool,
        is_unconditional: bool,
        sharing: u8,
        /// The entry after this one is not of the same key.
        is_last: bool,
        size: f64,
        amount: f64,
        period: f64,
        rate: f64,
        slot_width: f64,
        /// These three bound two periods of a quota; see quota.lua. For a late operation of any
        /// kind, `boundary` is when it is due.
        starts: f64,
        boundary: f64,
        finish: f64,
    }

    Entry as "ENTRY" {
        tag: u8,
        /// Keys go by their place among the run's keys, counted from 1.
        key: u16,
        argument: U48,
    }

    RegionsEntry as "REGIONS" {
        /// When all peers were last heard, or 0 if none is cut off.
        cut_at: f64,
        /// How many regions share the limits then.
        count: u8,
    }

    OriginEntry as "ORIGIN" {
        region: U48,
        previous_time: U48,
        previous_number: U48,
        first_time: U48,
        first_number: U48,
        last_time: U48,
        last_number: U48,
        weight: f64,
    }

    CallEntry as "CALL" {
        action: u8,
        step_count: u16,
    }

    /// A [`CooldownEntry`] follows for each cooldown after the first, and then its parts, each
    /// laid out as a record's slot. Then comes a [`PoolEntry`] if it `has_pool`. Last comes a
    /// [`ChargeEntry`] in a give-back, and otherwise a [`LateEntry`] if it `is_late`.
    StepEntry as "STEP" {
        key: u16,
        /// The position of its limit.
        limit: U48,
        receipt_key: u16,
        client_key: u16,
        was_granted: bool,
        may_be_early: bool,
        cooldown_count: u8,
        part_count: u8,
        is_late: bool,
        has_pool: bool,
        /// The length of the first cooldown.
        cooldown: f64,
        max_delay: f64,
        weight: f64,
    }

    CooldownEntry as "COOLDOWN" {
        length: f64,
    }

    /// The targets are 0 where the pool does not have them. `duration` is -1 where it is not
    /// known, and so is `error`, which is otherwise 0 or 1.
    PoolEntry as "POOL" {
        class: u8,
        classes: u8,
        latency: f64,
        errors: f64,
        floor: f64,
        duration: f64,
        error: f64,
    }

    /// The charge that a step gives back.
    ChargeEntry as "CHARGE" {
        at: f64,
        ends: f64,
        used: f64,
        turn: f64,
    }

    LateEntry as "LATE" {
        at: f64,
        due: f64,
        total: f64,
        loss: f64,
        empty_at: f64,
    }

    /// A reply is a list of parts, and this is the first. A plain call that has passed then has one
    /// part for each key, which is the key's new value. Any other call has a part with
    /// [`READINGS_FOLLOW`], a [`ReadingEntry`] for each counter with the last first, and an
    /// [`EchoEntry`] for each key. The values of those keys follow it.
    ReplyHeader as "REPLY" {
        /// Its fraction tells apart the runs of one millisecond.
        now: f64,
    }

    ReadingEntry as "READING" {
        used: f64,
        empty_at: f64,
        wait: f64,
        taken: f64,
        delay: f64,
        change: f64,
        cause: u8,
        is_repeat: bool,
        is_repeat_of_peer: bool,
        /// The part of its size that a pool has now.
        fraction: f64,
    }

    /// Names the key whose value is the reply's next part.
    EchoEntry as "ECHO" {
        key: u16,
    }
}

/// Lists every name that the script may use, with its value as Lua writes it.
pub fn names() -> Vec<(String, String)> {
    let kind = |kind: Kind| f64::from(kind.code());
    let numbers = [
        ("ACTION.APPLY", f64::from(ActionCode::Apply as u8)),
        ("ACTION.LOOK", f64::from(ActionCode::Look as u8)),
        ("ACTION.GIVE_BACK", f64::from(ActionCode::GiveBack as u8)),
        ("CAUSE.COOLDOWN", f64::from(Cause::Cooldown as u8)),
        ("CAUSE.SHARE", f64::from(Cause::Share as u8)),
        ("CAUSE.DEADLINE", f64::from(Cause::Deadline as u8)),
        ("CAUSE.CUT_OFF", f64::from(Cause::CutOff as u8)),
        ("CAUSE.PRIORITY", f64::from(Cause::Priority as u8)),
        ("CAUSE.SHRUNK", f64::from(Cause::Shrunk as u8)),
        ("SHARING.NONE", f64::from(Sharing::None as u8)),
        ("SHARING.UNCHECKED", f64::from(Sharing::Unchecked as u8)),
        ("SHARING.EVEN", f64::from(Sharing::Even as u8)),
        ("ENTRY.REGIONS", f64::from(Tag::Regions as u8)),
        ("ENTRY.ORIGIN", f64::from(Tag::Origin as u8)),
        ("ENTRY.KEY", f64::from(Tag::Key as u8)),
        ("ENTRY.LAST_KEY", f64::from(Tag::LastKey as u8)),
        ("ENTRY.STEPS", f64::from(Tag::Steps as u8)),
        ("ENTRY.TIME", f64::from(Tag::Time as u8)),
        ("KIND.WINDOW", kind(Kind::SlidingWindow)),
        ("KIND.BUCKET", kind(Kind::TokenBucket { burst: 0 })),
        ("KIND.QUOTA", kind(Kind::Quota)),
        ("KIND.PACE", kind(Kind::Pace { queue: 0 })),
        ("KIND.LEASES", kind(Kind::Concurrent)),
        ("OP.TAKE", f64::from(Op::Take as u8)),
        ("OP.TALLY", f64::from(Op::Tally as u8)),
        ("OP.CHECK", f64::from(Op::Check as u8)),
        ("OP.RECORD", f64::from(Op::Record as u8)),
        ("OP.REFUND", f64::from(Op::Refund as u8)),
        ("OP.RELEASE", f64::from(Op::Release as u8)),
        ("OP.CLEAR", f64::from(Op::Clear as u8)),
        ("OP.RESTORE", f64::from(Op::Restore as u8)),
        ("OP.PUT_BACK", f64::from(Op::PutBack as u8)),
        ("OP.KEEP", f64::from(Op::Keep as u8)),
        ("PROBLEM.IN_FUTURE", 1.0),
        ("PROBLEM.WRONG_CALENDAR", 2.0),
        ("PROBLEM.REPEAT", 3.0),
        ("PROBLEM.OUT_OF_ORDER", 4.0),
        ("WAIT.NEVER", NEVER),
        ("WAIT.WRONG_CALENDAR", WRONG_CALENDAR),
        ("CONST.FOREVER", FOREVER as f64),
        ("CONST.LINGER", LINGER as f64),
        ("CONST.LINGER_ON_CALLERS_TIME", LINGER_ON_CALLERS_TIME as f64),
        ("CONST.LONGEST_WAIT", LONGEST_WAIT as f64),
        ("CONST.MAX_AMOUNT", MAX_AMOUNT as f64),
        ("CONST.EARLY_REPORT_MEMORY", EARLY_REPORT_MEMORY as f64),
        ("CONST.RESERVATION_MEMORY", RESERVATION_MEMORY as f64),
        ("CONST.RETRY_MEMORY", RETRY_MEMORY as f64),
        ("CONST.ORIGINS_ID", number_of(ORIGINS_ID) as f64),
        ("CONST.SLOT_BYTES", SLOT_BYTES as f64),
        ("CONST.WINDOW_SLOTS", WINDOW_SLOTS as f64),
        // The companions' numbers are part of stored format 1. Those of one key must differ.
        // These lie in a client's key, or in the counter's own.
        ("COMPANION.PENALTY", 1.0),
        ("COMPANION.MEMBERSHIP", 2.0),
        ("COMPANION.USAGE", 3.0),
        ("COMPANION.LEAD", 4.0),
        ("COMPANION.OFFENCES", 5.0),
        ("COMPANION.PROJECTION", 6.0),
        ("COMPANION.CUT", 7.0),
        ("COMPANION.FIRST_LOSS", FIRST_LOSS as f64),
        // These lie in a fair pool's key, where older replicas keep number 4.
        ("COMPANION.MEMBERS", 2.0),
        ("COMPANION.FLOW", 3.0),
        // These lie in the key of a pool that has priorities, or adapts. Each class of a fair pool
        // has a counter, whose number is a multiple of CLASS, with companions of its own.
        ("COMPANION.DEMAND", 8.0),
        ("COMPANION.HEALTH", 9.0),
        ("COMPANION.THROTTLE", 10.0),
        ("COMPANION.CLASS", 16.0),
        // This lies in a receipt's key.
        ("COMPANION.EARLY_REPORT", 1.0),
    ];
    let stored = [
        ("RECORD_2", record_layout(2)),
        ("RECORD_4", record_layout(4)),
        ("RECORD_7", record_layout(7)),
        ("SLOT", slot_layout()),
        ("ID", format!("<{}", CounterId::FORMAT)),
        ("TIME", format!("<{}", U48::FORMAT)),
    ];
    let numbers = numbers.map(|(name, number)| (name.to_owned(), format!("({number})")));
    let layouts = layouts().into_iter().chain(stored);
    let layouts = layouts.map(|(name, format)| (format!("LAYOUT.{name}"), format!("\"{format}\"")));
    let marker = ("CONST.READINGS_FOLLOW".to_owned(), format!("\"\\{READINGS_FOLLOW}\""));
    numbers.into_iter().chain(layouts).chain([marker]).collect()
}
