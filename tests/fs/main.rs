//! Files and directories.

#[path = "../support/mod.rs"]
mod support;

mod files;
mod paths;
mod sending;
