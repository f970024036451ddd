//! Keeps libfabric's start-up from changing the program around it.
//!
//! Debian's build links the PSM libraries, which take over signals as they load. The `shm` provider
//! does so with its first endpoint, and `sockets` starts threads. A library that was built with
//! `-ffast-math` turns on flush-to-zero as it loads.

use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use crate::process::{base_of, without_signals};

/// Room for the `fenv_t` of any platform.
type FloatEnvironment = [u64; 16];

unsafe extern "C" {
    fn fegetenv(environment: *mut FloatEnvironment) -> c_int;
    fn fesetenv(environment: *const FloatEnvironment) -> c_int;
}

/// Runs `call`, and then puts back the signal handlers and the floating-point mode. Threads that it
/// starts take no signal.
pub(super) fn leaving_no_trace<R>(call: impl FnOnce() -> R) -> R {
    // Otherwise one rank could take what libfabric has just installed for another as the program's.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    without_signals(|| {
        let actions: Vec<_> = (1..=libc::SIGRTMAX()).map(|it| (it, action_of(it))).collect();
        let mut environment = FloatEnvironment::default();
        // SAFETY: there is room for it.
        unsafe { fegetenv(&mut environment) };
        let result = call();
        // SAFETY: this thread had it a moment ago.
        unsafe { fesetenv(&environment) };
        for (signal, before) in actions {
            let handler = action_of(signal).sa_sigaction;
            // Another of the program's threads may have installed one meanwhile.
            if handler != before.sa_sigaction && !is_linked_with_rondel(handler) {
                // SAFETY: this was the process's own action a moment ago.
                unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
            }
        }
        result
    })
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: a zeroed `sigaction` is valid, and this only reads the process's.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn is_linked_with_rondel(handler: libc::sighandler_t) -> bool {
    base_of(handler).is_some_and(|base| base_of((action_of as *const ()).addr()) == Some(base))
}
