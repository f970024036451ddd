//! The limit on open descriptors, `ulimit -n`.

use std::io;
use std::sync::Mutex;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What a raised limit leaves for the program's own files.
const SPARE: u64 = 256;

/// Raises the soft limit, as far as the hard one allows, if `more` descriptors would not fit.
///
/// It goes no further than that, since some programs close every possible descriptor in each child.
pub fn make_room_for_descriptors(more: usize) {
    /// Keeps one thread from undoing another's greater raise.
    static RAISING: Mutex<()> = Mutex::new(());
    let _raising = RAISING.lock();
    let limit = getrlimit(Resource::Nofile);
    let Some(soft) = limit.current.filter(|_| limit.current != limit.maximum) else { return };
    // A program that has used up its limit by itself hears so from the next descriptor that fails.
    let Ok(open) = std::fs::read_dir("/proc/self/fd") else { return };
    let needed = (open.count() + more) as u64;
    if needed > soft {
        let current = Some((needed + SPARE).min(limit.maximum.unwrap_or(u64::MAX)));
        // If it is refused, the job may still fit.
        _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// Whether `error` means that no more descriptors may be opened, or be on their way to a peer.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS))
}

/// The text of `error`, with the limit to raise if it is for want of descriptors.
pub fn naming_descriptor_limit(error: &io::Error) -> String {
    if !is_out_of_descriptors(error) {
        return error.to_string();
    }
    if error.raw_os_error() == Some(libc::ENFILE) {
        return format!("{error}; raise the system's limit, fs.file-max");
    }
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [soft, hard] = [current, maximum].map(|it| it.unwrap_or(u64::MAX));
    format!("{error}; raise `ulimit -n`, which allows {soft} descriptors (hard limit: {hard})")
}
