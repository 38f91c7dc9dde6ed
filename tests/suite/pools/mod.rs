//! Pools with priorities, pools that adapt, and pools that are resized by hand.

mod adapt;
mod by_hand;
mod priority;
