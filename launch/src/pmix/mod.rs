//! PMIx, the interface of Open MPI's `mpirun` and of Slurm's `pmix` plugin, loaded at run time.

mod abi;
mod client;
mod library;

use std::ffi::CString;
use std::io;
use std::time::Duration;

use client::Client;
use rondel_transport::ConnectError;
use rondel_transport::network::Directory;
use rondel_transport::process::Deadline;

use super::variables::{Place, Variables};
use super::{Launcher, server_failure};

struct Pmix {
    client: Client,
    ranks: u32,
    patience: Duration,
    exchanges: usize,
    has_failed: bool,
}

pub(super) fn connect(
    variables: Variables<'_>,
    patience: Duration,
) -> Result<Launcher<'static>, ConnectError> {
    let (namespace, files) = (variables.text("PMIX_NAMESPACE")?, library::candidates(variables));
    let joined = Deadline::after(patience).bound(move || {
        let client = Client::init(library::load(&files)?).map_err(|cause| {
            let advice = "the launcher must be running, and its libpmix first in LD_LIBRARY_PATH";
            io::Error::other(format!("{cause}; {advice}"))
        })?;
        Ok((client, Place::new(client.rank(), client.ranks()?)?))
    });
    let origin = format!("PMIx of mpirun or srun, with PMIX_NAMESPACE={namespace}");
    let (client, Place { rank, ranks }) = joined.map_err(|cause| server_failure(&origin, cause))?;
    let mut pmix = Pmix { client, ranks: ranks as u32, patience, exchanges: 0, has_failed: false };
    Ok(Launcher::new(rank, ranks, move |own| {
        let entries = pmix.trade(own).inspect_err(|_| pmix.has_failed = true);
        entries.map_err(|cause| server_failure(&origin, cause))
    }))
}

impl Pmix {
    fn trade(&mut self, own: &[u8]) -> io::Result<Directory> {
        self.exchanges += 1;
        let (client, ranks) = (self.client, self.ranks);
        let key = CString::new(format!("rondel.{}", self.exchanges))?;
        let (deadline, own_key, own) = (Deadline::after(self.patience), key.clone(), own.to_vec());
        deadline.bound(move || client.publish(&own_key, &own))?;
        client.fence(deadline)?;
        let entries = move || (0..ranks).map(|rank| client.entry(rank, &key)).collect();
        Deadline::after(self.patience).bound(entries)
    }
}

impl Drop for Pmix {
    fn drop(&mut self) {
        // After a failure a call may still be running, and the launcher should end the job.
        if !self.has_failed {
            let client = self.client;
            _ = Deadline::after(self.patience).bound(move || client.finalize());
        }
    }
}
