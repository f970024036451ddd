//! The environments of this process's ancestors, which show in what order its variables were set.

use std::cell::OnceCell;
use std::fs;

use super::variables::Variables;

/// Far more than launchers and wrappers nest.
const MOST_ANCESTORS: usize = 64;

/// The environment that each ancestor began with, the parent's first, as far as they can be read.
pub(super) struct Lineage(OnceCell<Vec<String>>);

impl Lineage {
    /// It is read only when it is first needed.
    pub fn of_this_process() -> Self {
        Self(OnceCell::new())
    }

    pub fn unknown() -> Self {
        Self(Vec::new().into())
    }

    /// How many ancestors in a row had the same values of `names` as this process has.
    pub fn generations_with(&self, names: &[&str], own: Variables<'_>) -> usize {
        let had_them = |environment: &&String| {
            let look_up = |name: &str| {
                let mut pairs = environment.split('\0').filter_map(|it| it.split_once('='));
                pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
            };
            names.iter().all(|name| Variables(&look_up).get(name) == own.get(name))
        };
        self.0.get_or_init(read_ancestors).iter().take_while(had_them).count()
    }
}

fn read_ancestors() -> Vec<String> {
    let read = |pid: &str, file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    // Not `getppid`, since /proc may number the processes of another pid namespace.
    let parent = |pid: &str| {
        let status = read(pid, "status")?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let ancestors = std::iter::successors(parent("self"), |pid| parent(pid));
    ancestors.take(MOST_ANCESTORS).map_while(|pid| read(&pid, "environ")).collect()
}
