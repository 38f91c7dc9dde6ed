//! Who is counted, and for what.

mod cooldowns;
mod failures;
mod login;
mod networks;
mod shown;
