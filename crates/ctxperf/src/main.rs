//! The `ctxperf` command.

fn main() {}
