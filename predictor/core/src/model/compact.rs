//! Grows the models' lists in small steps. Each task has several, so doubling wastes much memory.

/// The capacity to add to a full list of this length, or 0 if it has room.
pub fn growth(length: usize, capacity: usize) -> usize {
    if length < capacity { 0 } else { 2 + length / 8 }
}

pub fn make_room<T>(list: &mut Vec<T>) {
    list.reserve_exact(growth(list.len(), list.capacity()));
}
