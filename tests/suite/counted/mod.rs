//! Who is counted, and for what.

mod cooldowns;
mod failures;
mod networks;
mod shown;
