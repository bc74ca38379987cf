//! The example `kv_server`: as a program, and its modules built into this one, so that a simulation can run them.

#[path = "../../../examples/kv_server/data_file.rs"]
mod data_file;
#[path = "../../../examples/kv_server/format.rs"]
mod format;
#[path = "../../../examples/kv_server/log.rs"]
mod log;
#[path = "../../../examples/kv_server/resp.rs"]
#[allow(dead_code, reason = "only the program encodes replies")]
mod resp;
#[path = "../../../examples/kv_server/session.rs"]
mod session;
#[path = "../../../examples/kv_server/shard.rs"]
mod shard;
#[path = "../../../examples/kv_server/store.rs"]
mod store;
#[path = "../../../examples/kv_server/version1.rs"]
mod version1;
#[path = "../../../examples/kv_server/writer.rs"]
mod writer;

mod basics;
mod commands;
mod damage;
mod node;
#[cfg(feature = "testing")]
mod power;
mod program;

/// Written by the `kv_server` of release 0.1, from the commands that `program.rs` lists. Never write it again.
const RELEASE_0_1: &[u8] = include_bytes!("release-0.1.data");

fn warn(message: std::fmt::Arguments<'_>) {
    println!("{message}");
}
