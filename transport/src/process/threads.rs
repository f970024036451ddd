//! What a thread needs so that the program cannot tell that it is there.

use std::io;
use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::sync::thread::{Builder, JoinHandle};

/// A thread's own faults. The kernel ends a process that blocks one, and runs no handler.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Stands in for a stack with no limit. Only the pages that are touched take memory.
const MOST_STACK_BYTES: u64 = 1 << 30;

/// What Rust gives a thread.
const LEAST_STACK_BYTES: u64 = 2 << 20;

/// A thread cannot begin while its parent is in a constructor that `dlopen` runs, nor until loom
/// lets it, so the wait for it has a limit.
const BEGINS_WITHIN: Duration = if cfg!(loom) { Duration::ZERO } else { Duration::from_secs(1) };

/// Starts a thread that takes no signal, and waits until it has begun. Rust maps memory for a thread
/// as it begins, and aborts if the program has used up its address space by then.
pub fn start_thread(
    builder: Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (unbegun, begun) = mpsc::channel::<()>();
    let begin = move || {
        drop(unbegun);
        body();
    };
    let thread = without_signals(|| builder.spawn(begin))?;
    _ = begun.recv_timeout(BEGINS_WITHIN);
    Ok(thread)
}

/// Runs `start` with signals blocked, so that the threads which it starts never take one of the
/// program's. A signal for the calling thread waits until it returns.
pub fn without_signals<R>(start: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that this thread had.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }

    // SAFETY: a set is plain data, and these calls write only the sets that they are given.
    let _restore = unsafe {
        let [mut blocked, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigfillset(&mut blocked);
        FAULTS.into_iter().for_each(|fault| _ = libc::sigdelset(&mut blocked, fault));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        Restore(before)
    };
    start()
}

/// The stack for a thread that runs the program's code: as much as the main thread has, or the
/// calling thread, or one that the program would spawn.
pub fn program_stack_bytes() -> usize {
    let limit = |resource| getrlimit(resource).current;
    // Under `ulimit -v` the rest of the program needs the addresses more.
    let unlimited =
        limit(Resource::As).map_or(MOST_STACK_BYTES, |it| MOST_STACK_BYTES.min(it / 64));
    let main = limit(Resource::Stack).unwrap_or(unlimited).min(MOST_STACK_BYTES);
    let spawned = std::env::var("RUST_MIN_STACK").ok().and_then(|it| it.parse().ok());
    let is_main = rustix::thread::gettid() == rustix::process::getpid();
    let own = if is_main { 0 } else { own_stack_bytes() };
    own.max(main.max(spawned.unwrap_or(LEAST_STACK_BYTES)) as usize)
}

fn own_stack_bytes() -> usize {
    let (mut attributes, mut bytes) = (MaybeUninit::uninit(), 0);
    // SAFETY: the attributes are used only once the first call has filled them in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    bytes
}
