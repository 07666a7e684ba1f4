//! All that a reader needs beside the samples: the host, its kernel, its tasks and their binaries.

mod backlog;
mod build_ids;
mod elf_notes;
mod features;
mod kernel;
mod mapped_file;
mod tasks;

pub(super) use backlog::FileSender;
pub(super) use build_ids::BuildIds;
pub(super) use features::{events, features};
pub(super) use kernel::KernelImage;
pub(super) use mapped_file::MappedFile;
pub(super) use tasks::describe_tasks;
