use std::fs;

use anyhow::Result;

/// Whether SIGPIPE came ignored cannot be seen from here: Rust ignores it before `main`.
pub fn print() -> Result<()> {
    let descriptors = fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name()));
    println!("descriptors: {:?}", descriptors.collect::<Result<Vec<_>>>()?);
    let status = fs::read_to_string("/proc/self/status")?;
    let inherited = ["Umask", "SigBlk", "SigIgn", "Cap", "NoNewPrivs", "Cpus_allowed_list"];
    for line in status.lines().filter(|line| inherited.iter().any(|name| line.starts_with(name))) {
        println!("{line}");
    }
    let stat = fs::read_to_string("/proc/self/stat")?;
    let after_name: Vec<_> = stat.rsplit(") ").take(1).flat_map(|it| it.split(' ')).collect();
    // By their numbers in proc_pid_stat(5), where the name is the second.
    for (name, number) in [("nice", 19), ("rt_priority", 40), ("policy", 41)] {
        println!("{name}: {}", after_name[number - 3]);
    }
    print!("{}", fs::read_to_string("/proc/self/limits")?);
    Ok(())
}
