//! Reads a key's stored value, whose format pack_record.lua describes.

use bytes::Buf;

use crate::limit::{CounterId, Millis};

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

    /// Takes the record that the bytes begin with.
    pub(super) fn read(value: &mut &'a [u8]) -> Option<Self> {
        let width = usize::from(value.try_get_u8().ok()?).min(AMOUNT_BYTES);
        let id = CounterId(value.split_off(..ID_BYTES)?.try_into().ok()?);
        let ends = value.try_get_uint_le(TIME_BYTES).ok()?;
        let used = value.try_get_uint_le(width).ok()?;
        value.split_off(..2 * width)?;
        let slots = usize::from(value.try_get_u16_le().ok()?);
        Some(Self { id, ends, used, slots: value.split_off(..slots * SLOT_BYTES)? })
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
        let older = older.map(|mut it| (it.get_uint_le(TIME_BYTES), it.get_uint_le(AMOUNT_BYTES)));
        let newest = older.clone().fold(self.used, |rest, (_, hits)| rest.saturating_sub(hits));
        older.chain([(self.ends, newest)])
    }
}
