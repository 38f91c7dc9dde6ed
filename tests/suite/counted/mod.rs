//! Who is counted, and for what.

mod failures;
mod login;
mod networks;
mod shown;
