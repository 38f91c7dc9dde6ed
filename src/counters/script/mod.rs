//! Holds the Lua script that does all of Weir's arithmetic, and gets calls into and out of it.
//!
//! A batch of plans comes in, and an outcome for each goes out. `input` packs the batch, the files
//! in lua/ decide it, and `reply` reads what they return. `protocol` has every code and layout that
//! the two languages share. To read the script, begin with lua/in_redis.lua and lua/batch.lua.

mod batch;
mod in_process;
mod input;
mod protocol;
mod record;
mod reply;
mod source;

pub use self::{
    batch::{Batch, Job, MAX_BATCH_COUNTERS},
    in_process::run_in_process,
    input::{Packed, Packer},
    protocol::{LINGER, LINGER_ON_CALLERS_TIME, ORIGINS_ID, is_companion, loss_record, slot_width},
    record::Record,
    reply::Reply,
    source::SOURCE_FOR_REDIS,
};
