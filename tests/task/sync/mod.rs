//! Locks, events, queues and channels.

mod channels;
mod cross_thread;
mod locks;
mod model;
mod owned_lock;
mod queues;
mod workers;
