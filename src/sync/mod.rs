//! Locks, events and queues for the tasks of one loop.

mod dispenser;

pub(crate) use dispenser::{Dispenser, Ticket};
