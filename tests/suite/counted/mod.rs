//! Who is counted, and for what.

mod failures;
