//! The names of devices' handlers. `bpf/actor.h` saves them.

use std::sync::Arc;

use libbpf_rs::{Map, MapHandle};

use super::abi::{Actor, Name};
use super::error::During;
use super::{BpfError, typed_map};

/// The names that the hooks have saved, which any thread may ask for.
#[derive(Debug, Clone)]
pub struct NameTable(Arc<MapHandle>);

impl NameTable {
    pub(super) fn of(map: &Map<'_>) -> Result<Self, BpfError> {
        Ok(Self(MapHandle::try_from(map).during("open the table of names")?.into()))
    }

    /// The name that a device's handler had when it first ran.
    pub fn name_of(&self, handler: &Actor) -> Result<Option<Name>, BpfError> {
        typed_map::lookup(&*self.0, handler).during("read a handler's name")
    }

    /// Frees a name's entry, if it has one. The hooks save it again at the handler's next run.
    pub fn free(&self, handler: &Actor) {
        let _ = typed_map::delete(&*self.0, handler);
    }
}
