use super::Host;

impl Host {
    /// The process that a thread belongs to, or the same id if the thread is gone.
    pub fn process_of(&self, tid: u32) -> u32 {
        let status = self.read(format!("proc/{tid}/status")).unwrap_or_default();
        status
            .lines()
            .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
            .unwrap_or(tid)
    }
}
