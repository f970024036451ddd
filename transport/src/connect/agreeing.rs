//! Ending a step of start-up, so that all ranks go on or give up together.

use crate::ConnectError;
use crate::launch::{Launcher, MOST_ENTRY_BYTES};
use crate::network::Directory;

/// Gives what this rank has made and every rank's `entry` of theirs. If any has failed, all get the
/// first two causes that differ, as [`ConnectError::Unavailable`].
pub fn agree<T>(
    launcher: &mut Launcher,
    made: Result<T, ConnectError>,
    entry: impl FnOnce(&T) -> Vec<u8>,
) -> Result<(T, Directory), ConnectError> {
    const MADE: u8 = b'+';
    const FAILED: u8 = b'-';
    /// Such a rank has only seen a socket close. The other end, or the launcher, knows why.
    const LOST_PEER: u8 = b'?';
    let mut own = match &made {
        Ok(made) => [vec![MADE], entry(made)].concat(),
        Err(cause @ ConnectError::Lost(_)) => [vec![LOST_PEER], cause.to_string().into()].concat(),
        Err(cause) => [vec![FAILED], cause.to_string().into()].concat(),
    };
    own.truncate(MOST_ENTRY_BYTES);
    let all = match launcher.exchange(&own) {
        Ok(all) => all,
        Err(cause) if own[0] == LOST_PEER => return Err(cause),
        // Peers that still wait for this rank make the exchange fail, which must not hide why.
        Err(cause) => return Err(made.err().unwrap_or(cause)),
    };
    let has_failed = |entry: &[u8]| ![Some(&MADE), Some(&LOST_PEER)].contains(&entry.first());
    let is_cause_known = all.entries().any(has_failed);
    let tells_why =
        |entry: &[u8]| if is_cause_known { has_failed(entry) } else { entry[0] != MADE };
    let mut failures = all.entries().enumerate().filter(|it| tells_why(it.1));
    if let Some(first) = failures.next() {
        let describe = |(rank, entry): (usize, &[u8])| {
            format!(
                "on rank {rank}, {}",
                String::from_utf8_lossy(entry.get(1..).unwrap_or_default())
            )
        };
        let causes = [Some(first), failures.find(|it| it.1 != first.1)].into_iter().flatten();
        return Err(ConnectError::Unavailable(Vec::from_iter(causes.map(describe)).join("; ")));
    }
    Ok((made?, all.entries().map(|entry| &entry[1..]).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_exchange_does_not_hide_this_ranks_own_failure() {
        let give_up = |_: &[u8]| Err(ConnectError::Launcher("rank 1 has given up".to_owned()));
        let deserted = || Launcher::new(0, 2, give_up);
        let cause = |made| agree(&mut deserted(), made, |()| Vec::new()).err().unwrap().to_string();
        assert!(cause(Err(ConnectError::Unavailable("no room".to_owned()))).contains("no room"));
        assert!(cause(Ok(())).contains("rank 1 has given up"));
    }
}
