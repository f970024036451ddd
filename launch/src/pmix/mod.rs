//! PMIx, the interface of Open MPI's `mpirun` and of Slurm's `pmix` plugin, loaded at run time.

mod abi;
mod client;
mod library;

use std::ffi::CString;
use std::io;
use std::time::Duration;

use client::Client;
use rondel_transport::ConnectError;
use rondel_transport::process::Deadline;

use super::crew::{self, Key, Store};
use super::variables::{Place, Variables};
use super::{Launcher, server_failure};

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
    let (client, place) = joined.map_err(|cause| server_failure(&origin, cause))?;
    Ok(crew::launcher(client, origin, place, variables, patience))
}

impl Store for Client {
    /// So every value is one piece, which the rank that its key names has put.
    fn most_value_bytes(&self) -> usize {
        usize::MAX
    }

    fn publish(&mut self, values: Vec<(Key, Vec<u8>)>, deadline: Deadline) -> io::Result<()> {
        let client = *self;
        for (key, value) in values {
            deadline.bound(move || client.put(&CString::new(key.to_string())?, &value))?;
        }
        client.fence(deadline)
    }

    fn fetch(&mut self, keys: Vec<Key>, deadline: Deadline) -> io::Result<Vec<Vec<u8>>> {
        let client = *self;
        let get = move |key: Key| client.entry(key.rank() as u32, &CString::new(key.to_string())?);
        deadline.bound(move || keys.into_iter().map(get).collect())
    }

    fn finalize(&mut self, deadline: Deadline) {
        let client = *self;
        _ = deadline.bound(move || Client::finalize(client));
    }
}
