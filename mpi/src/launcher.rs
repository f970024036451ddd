//! The host's `MPI_COMM_WORLD`, as the launcher through which rondel's ranks find each other.

use std::ffi::c_int;

use rondel_transport::network::Directory;

use crate::host::{Host, pmpi};

pub struct World<'a> {
    pub host: &'a Host,
    pub rank: usize,
    pub ranks: usize,
}

impl World<'_> {
    /// Every rank gives as many bytes.
    fn allgather(&self, own: &[u8]) -> Vec<u8> {
        let (mut all, len) = (vec![0; own.len() * self.ranks], own.len() as c_int);
        let (byte, comm_world) = (self.host.byte, self.host.comm_world);
        // SAFETY: `all` has room for every rank's bytes.
        unsafe {
            pmpi!(Allgather(own.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, comm_world))
        };
        all
    }

    /// Gives every rank the entries of all.
    pub fn exchange(&self, own: &[u8]) -> Directory {
        let lens = self.allgather(&(own.len() as u32).to_le_bytes());
        let lens = lens.as_chunks().0.iter().map(|&len| u32::from_le_bytes(len) as usize);
        let mut padded = own.to_vec();
        padded.resize(lens.clone().fold(1, usize::max), 0);
        self.allgather(&padded).chunks(padded.len()).zip(lens).map(|(it, len)| &it[..len]).collect()
    }

    /// What this rank has made if all have succeeded, or else the first objection.
    pub fn all_or_none<T>(&self, made: Result<T, String>) -> Result<T, String> {
        let all = self.exchange(made.as_ref().err().map_or(&[], |cause| cause.as_bytes()));
        let Some((rank, cause)) = all.entries().enumerate().find(|it| !it.1.is_empty()) else {
            return made;
        };
        let (rank, cause) = (format!("rank {rank}: "), String::from_utf8_lossy(cause));
        Err(format!("{rank}{}", cause.trim_start_matches(&rank)))
    }
}
