//! Whether a host has RDMA hardware. sysfs says so at once, where loading libfabric takes a while.

use std::path::{Path, PathBuf};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let listed = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = listed.map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

/// Whether sysfs lists ports of `device`, and says of each that it is not active.
fn is_down(device: &Path) -> bool {
    let state = |port: &PathBuf| std::fs::read_to_string(port.join("state"));
    let ports = entries(&device.join("ports"));
    !ports.is_empty() && ports.iter().all(|it| state(it).is_ok_and(|it| !it.contains("ACTIVE")))
}

/// An RDMA device of the machine whose files are under `root`, unless all are known to be down.
pub fn device_under(root: &Path) -> Option<String> {
    // InfiniBand, RoCE, iWARP, Omni-Path and EFA are all of this class.
    let mut devices = entries(&root.join("sys/class/infiniband"));
    if devices.is_empty() {
        // A container may have the device but not its entry in sysfs.
        devices = entries(&root.join("dev/infiniband"));
        devices.retain(|it| {
            it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"uverbs"))
        });
    }
    // Slingshot.
    devices.extend(entries(&root.join("sys/class/cxi")));
    let device = devices.into_iter().find(|device| !is_down(device))?;
    Some(device.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_counts_unless_all_of_its_ports_are_down() {
        const DOWN: (&str, &str) = ("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
        const UVERBS: (&str, &str) = ("dev/infiniband/uverbs0", "");
        let cases: [(&[(&str, &str)], _); 8] = [
            (&[("sys/class/net/eth0/operstate", "up\n")], None),
            (&[DOWN, UVERBS], None),
            (&[DOWN, ("sys/class/infiniband/mlx5_0/ports/2/state", "4: ACTIVE\n")], Some("mlx5_0")),
            (&[DOWN, ("sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n")], Some("mlx5_1")),
            (&[("sys/class/infiniband/efa_0/node_type", "")], Some("efa_0")),
            (&[("dev/infiniband/rdma_cm", "")], None),
            (&[UVERBS], Some("uverbs0")),
            (&[DOWN, ("sys/class/cxi/cxi0/uevent", "")], Some("cxi0")),
        ];
        let root = std::env::temp_dir().join(format!("rondel-rdma-{}", std::process::id()));
        for (files, expected) in cases {
            for (path, text) in files {
                std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
                std::fs::write(root.join(path), text).unwrap();
            }
            let found = device_under(&root);
            std::fs::remove_dir_all(&root).unwrap();
            assert_eq!(found.as_deref(), expected, "{files:?}");
        }
    }
}
