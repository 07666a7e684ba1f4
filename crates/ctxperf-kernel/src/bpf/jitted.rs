//! Where the machine code of anyone's BPF programs is.

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

/// One compiled function of a loaded program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JittedFunction {
    /// Its address.
    pub start: u64,
    /// Its length.
    pub bytes: u32,
    /// `bpf_prog_`, its program's tag and its program's name.
    pub name: String,
}

/// Those that we may know of, which takes `CAP_SYS_ADMIN`.
pub fn jitted_functions() -> Vec<JittedFunction> {
    let wanted =
        ProgInfoQueryOptions::default().include_jited_ksyms(true).include_jited_func_lens(true);
    let mut functions = Vec::new();
    for program in ProgInfoIter::with_query_opts(wanted) {
        let tag = u64::from_be_bytes(program.tag.0);
        let name = format!("bpf_prog_{tag:016x}_{}", program.name.to_string_lossy());
        let places = program.jited_ksyms.iter().zip(&program.jited_func_lens);
        functions.extend(places.filter(|(start, _)| !start.is_null()).map(|(start, &bytes)| {
            JittedFunction { start: start.addr() as u64, bytes, name: name.clone() }
        }));
    }
    functions
}
