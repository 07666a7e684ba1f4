//! QEMU's `edu` devices in the lab.

use std::fs;
use std::path::PathBuf;

use crate::workload;

const DRIVER: &str = "/sys/bus/pci/drivers/uio_pci_generic";

/// A device that is bound to its driver, and so holds its IRQ, until it is dropped.
#[derive(Debug)]
pub struct Edu {
    address: String,
}

impl Edu {
    /// The device with a line of its own.
    pub fn alone() -> Self {
        let address = addresses().into_iter().find(|address| !is_sharer(address));
        Self::bind(address.expect("the machine has a third edu device"))
    }

    /// The two devices on one line, in the order in which their handlers run.
    pub fn sharing() -> [Self; 2] {
        let devices: Vec<Self> =
            addresses().into_iter().filter(|address| is_sharer(address)).map(Self::bind).collect();
        let devices: [Self; 2] = devices.try_into().expect("two edu devices are in slots 4 and 8");
        assert_eq!(devices[0].irq(), devices[1].irq());
        devices
    }

    /// Its IRQ number.
    pub fn irq(&self) -> u32 {
        let number = fs::read_to_string(directory(&self.address).join("irq")).ok();
        number.and_then(|number| number.trim().parse().ok()).expect("the device has an IRQ")
    }

    /// The workload that raises `count` interrupts.
    pub fn raising(&self, count: u64) -> String {
        format!("edu {} {count}", self.address)
    }

    /// Raises `count` interrupts, and waits for each.
    pub fn raise(&self, count: u64) {
        assert!(workload(&self.raising(count)).status().is_ok_and(|status| status.success()));
    }

    fn bind(address: String) -> Self {
        fs::write(directory(&address).join("driver_override"), "uio_pci_generic")
            .expect("the device exists");
        fs::write(format!("{DRIVER}/bind"), &address).expect("the driver takes the device");
        Self { address }
    }
}

impl Drop for Edu {
    fn drop(&mut self) {
        fs::write(format!("{DRIVER}/unbind"), &self.address)
            .expect("the driver lets go of the device");
    }
}

pub(crate) fn addresses() -> Vec<String> {
    let devices = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    let is_edu = |address: &String| {
        fs::read(directory(address).join("device")).is_ok_and(|id| id == b"0x11e8\n")
    };
    let mut found: Vec<String> =
        devices.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_edu).collect();
    found.sort();
    found
}

fn is_sharer(address: &str) -> bool {
    address.ends_with(":04.0") || address.ends_with(":08.0")
}

fn directory(address: &str) -> PathBuf {
    ["/sys/bus/pci/devices", address].iter().collect()
}
