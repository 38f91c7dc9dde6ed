//! Reads a key's stored value, whose format pack_record.lua describes.

use bytes::BufMut;

use crate::{
    counters::Part,
    limit::{CounterId, Millis},
};

const ID_BYTES: usize = 5;
const TIME_BYTES: usize = 6;
const AMOUNT_BYTES: usize = 7;
pub(super) const SLOT_BYTES: usize = TIME_BYTES + AMOUNT_BYTES;

/// Gives the layout, for Lua's `struct`, of a record whose numbers take so many bytes each.
pub(super) fn record_layout(width: usize) -> String {
    format!("<BI{ID_BYTES}I{TIME_BYTES}{}H", format!("I{width}").repeat(3))
}

pub(super) fn slot_layout() -> String {
    format!("<I{TIME_BYTES}I{AMOUNT_BYTES}")
}

/// Writes a part of an estimate as its receipt keeps it, which is as a slot.
pub(super) fn put_part(Part { tag, amount }: Part, bytes: &mut Vec<u8>) {
    bytes.put_uint_le(tag, TIME_BYTES);
    bytes.put_uint_le(amount, AMOUNT_BYTES);
}

/// One counter in a stored value.
pub struct Record<'a> {
    pub id: CounterId,
    /// When all that is used has come back.
    pub ends: Millis,
    pub used: u64,
    slots: &'a [u8],
}

impl<'a> Record<'a> {
    /// Lists the records of a value, those that have ended included.
    pub fn all_in(mut value: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::read(&mut value))
    }

    /// Says whether the bytes are whole records from their start to their end.
    pub fn fill(mut value: &'a [u8]) -> bool {
        while let [2 | 4 | 7, ..] = value {
            if Self::read(&mut value).is_none_or(|record| record.used == 0) {
                return false;
            }
        }
        value.is_empty()
    }

    /// Gives a value that has only the wanted records of this one.
    pub fn filter(mut value: &'a [u8], is_wanted: impl Fn(CounterId) -> bool) -> Vec<u8> {
        let (mut kept, mut start) = (Vec::new(), value);
        while let Some(record) = Self::read(&mut value) {
            if is_wanted(record.id) {
                kept.extend_from_slice(&start[..start.len() - value.len()]);
            }
            start = value;
        }
        kept
    }

    /// Takes the record that the bytes begin with.
    fn read(value: &mut &'a [u8]) -> Option<Self> {
        let width = usize::from(*value.split_off_first()?).min(AMOUNT_BYTES);
        let id = CounterId(*take::<ID_BYTES>(value)?);
        let ends = number(take::<TIME_BYTES>(value)?);
        let used = number(&value.split_off(..3 * width)?[..width]);
        let slot_count = usize::from(u16::from_le_bytes(*take(value)?));
        let slots = value.split_off(..slot_count * SLOT_BYTES)?;
        Some(Self { id, ends, used, slots })
    }

    /// Finds a counter's record, unless it has ended by `now`.
    pub fn find(value: &'a [u8], id: CounterId, now: Millis) -> Option<Self> {
        Self::all_in(value).find(|record| record.id == id && record.ends > now)
    }

    /// Says when the last record of a value ends.
    pub fn last_end(value: &'a [u8]) -> Millis {
        Self::all_in(value).map(|record| record.ends).max().unwrap_or(0)
    }

    /// Lists when each part of `used` comes back and how large it is, soonest first. Only a
    /// sliding window has more than one part.
    pub fn parts(&self) -> impl Iterator<Item = (Millis, u64)> {
        let older = self.slots.chunks_exact(SLOT_BYTES);
        let older = older.map(|slot| (number(&slot[..TIME_BYTES]), number(&slot[TIME_BYTES..])));
        let newest = older.clone().fold(self.used, |rest, (_, hits)| rest.saturating_sub(hits));
        older.chain([(self.ends, newest)])
    }
}

/// Takes the first `N` bytes off a value.
fn take<'a, const N: usize>(value: &mut &'a [u8]) -> Option<&'a [u8; N]> {
    value.split_off(..N)?.try_into().ok()
}

/// Reads a little-endian number.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
