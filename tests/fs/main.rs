//! Files and directories.

#[path = "../support/mod.rs"]
mod support;

mod appending;
mod buffers;
mod closing;
mod direct;
mod disk;
mod durability;
mod files;
mod fuse;
mod in_place;
mod locks;
mod never_waiting;
mod paths;
mod peers;
mod pools;
mod records;
mod sectors;
mod sending;
mod sharing;
#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod traits;

/// Says so past the harness, which would hide it.
fn skipped(why: &str) {
    let name = std::thread::current().name().unwrap_or("a test").to_owned();
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED {name}: {why}\n").as_bytes());
}
