use std::fs;

use anyhow::Result;

/// Whether SIGPIPE came ignored cannot be seen from here: Rust ignores it before `main`.
pub fn print() -> Result<()> {
    let descriptors = fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name()));
    println!("descriptors: {:?}", descriptors.collect::<Result<Vec<_>>>()?);
    let status = fs::read_to_string("/proc/self/status")?;
    let inherited = ["SigBlk", "SigIgn", "Cpus_allowed_list"];
    for line in status.lines().filter(|line| inherited.iter().any(|name| line.starts_with(name))) {
        println!("{line}");
    }
    print!("{}", fs::read_to_string("/proc/self/limits")?);
    Ok(())
}
