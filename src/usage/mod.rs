//! Keeps the history of what each tenant has used on each day, for `weir usage`.
//!
//! What a call has used comes in, and totals go out. In between are these steps:
//!
//! 1. The call appends an entry to its worker's `buffer`.
//! 2. Twice a second, `delivery` sums the entries into one batch for each partition of the tenants,
//!    and appends that to the partition's log in the `store`. The batch stays in an `outbox` in case
//!    Redis loses it, and goes into a `spool` file while Redis does not take it.
//! 3. Twice a minute and before each read, one replica does a `fold`, which adds the log to the
//!    `day_record`s. There `open_calls` drops retries, and replaces estimates by their settlements.
//! 4. `totals` groups and sorts the rows of those records.
//!
//! Nothing here relies on the counters, so usage is exact also where no limit counts it.

mod buffer;
mod day_record;
mod delivery;
mod entry;
mod faults;
mod fold;
mod history;
mod open_calls;
mod outbox;
mod packing;
mod regions;
mod row;
mod spool;
mod store;
mod totals;

pub use self::{
    buffer::UsageBuffer,
    entry::{CallUsage, CostPart, Link, ReservationStep},
    faults::HistoryFaults,
    fold::KeptDays,
    history::{UsageHistory, UsageQuery},
    row::{ANONYMOUS, Day, MeterSums, RowKey, UsageRow, UsageSums},
    store::{Piece, UsageStore},
    totals::{Dimension, Group, Totals, TotalsError},
};
