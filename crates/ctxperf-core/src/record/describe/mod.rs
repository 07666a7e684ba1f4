//! All that a reader needs beside the samples: the host, its kernel, its tasks and their binaries.

mod build_ids;
mod features;
mod kernel;
mod tasks;

pub(super) use build_ids::{BuildIds, MappedFile};
pub(super) use features::{events, features};
pub(super) use kernel::KernelImage;
pub(super) use tasks::describe_tasks;
