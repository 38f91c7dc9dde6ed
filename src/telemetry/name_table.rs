//! Keeps a value for each of the names that callers send, in bounded room.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// A name or a series that is not used for this long gives up its place.
pub const MAX_IDLE: Duration = Duration::from_secs(3600);

/// Values by name. A name keeps its place while it is in use, and a new name is turned away while
/// the table is full. Unlike a cache, the table thus never loses a count that is still rising.
pub struct NameTable<Value> {
    slots: HashMap<String, NameSlot<Value>>,
    free_places: usize,
}

struct NameSlot<Value> {
    value: Value,
    takes_place: bool,
    last_used: Instant,
}

impl<Value> NameTable<Value> {
    pub fn new(capacity: usize) -> Self {
        Self { slots: HashMap::default(), free_places: capacity }
    }

    /// Gives the name's value, which `make` makes if the name is new and there is room for it.
    pub fn get(&mut self, name: String, make: impl FnOnce(&str) -> Value) -> Option<&Value> {
        (self.free_places > 0 || self.slots.contains_key(&name))
            .then(|| self.slot(name, true, make))
    }

    /// Does the same for a name that the policy gives, which needs no place since those are few.
    pub fn get_trusted(&mut self, name: String, make: impl FnOnce(&str) -> Value) -> &Value {
        self.slot(name, false, make)
    }

    fn slot(
        &mut self,
        name: String,
        takes_place: bool,
        make: impl FnOnce(&str) -> Value,
    ) -> &Value {
        let now = Instant::now();
        let slot = self.slots.entry(name).or_insert_with_key(|name| {
            self.free_places -= usize::from(takes_place);
            NameSlot { value: make(name), takes_place, last_used: now }
        });
        slot.last_used = now;
        &slot.value
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.slots.iter().map(|(name, slot)| (&**name, &slot.value))
    }

    /// Takes out the names that have been idle, except for those whose values are `in_use`.
    pub fn take_idle(
        &mut self,
        now: Instant,
        in_use: impl Fn(&Value) -> bool,
    ) -> Vec<(String, Value)> {
        let idle = self
            .slots
            .extract_if(|_, slot| now - slot.last_used >= MAX_IDLE && !in_use(&slot.value));
        let idle = idle.inspect(|(_, slot)| self.free_places += usize::from(slot.takes_place));
        idle.map(|(name, slot)| (name, slot.value)).collect()
    }
}
