//! Tests through the real binary, with a module per area.

#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod doctor;
mod output;
mod session;
mod workloads;
