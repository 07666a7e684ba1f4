//! Support for tests that drive the real binary on a real kernel.
