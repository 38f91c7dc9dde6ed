//! `weir replay` and `weir suggest`.
