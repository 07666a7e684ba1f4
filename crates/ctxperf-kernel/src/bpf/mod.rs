//! Loading the BPF programs, and reading what they sum.

pub mod abi;
mod cpu_memory;
mod error;
mod jitted;
mod kernel_btf;
mod load;
mod mapped_array;
mod names;
mod permission;
mod probes;
mod slot_copies;
mod slots;
mod typed_map;
mod vcpus;
mod vpmu;

pub use cpu_memory::{CpuMemory, CpuView};
pub use error::BpfError;
pub use jitted::{JittedFunction, jitted_functions};
pub use kernel_btf::KernelBtf;
pub use load::{Blueprint, Capacities, Hook};
pub use names::NameTable;
pub use permission::may_use_open_objects;
pub use probes::{Attached, Probes};
pub use vcpus::VcpuTables;
pub use vpmu::VPMU_HOOK;
