//! A user's own exchange, in place of a launcher.

use std::fmt::Display;

use rondel_transport::ConnectError;
use rondel_transport::launch::Launcher;

/// It checks what `exchange` returns, since start-up trusts a launcher's entries to be in rank order.
pub(super) fn launcher<'a, E: Display>(
    rank: usize,
    ranks: usize,
    mut exchange: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, E> + Send + 'a,
) -> Result<Launcher<'a>, String> {
    if rank >= ranks {
        return Err(format!("there is no rank {rank} among {ranks}"));
    }
    let checked = move |own: &[u8]| {
        let fault = match exchange(own) {
            Err(cause) => format!("failed: {cause}"),
            Ok(all) if all.len() != ranks => {
                format!("returned {} entries for {ranks} ranks", all.len())
            }
            Ok(all) if all[rank] != own => {
                format!("returned an entry for rank {rank} that this rank did not just give")
            }
            Ok(all) => return Ok(all.into_iter().collect()),
        };
        Err(ConnectError::Launcher(format!("the exchange {fault}")))
    };
    Ok(Launcher::new(rank, ranks, checked))
}
