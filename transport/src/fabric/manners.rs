//! Keeps libfabric's start-up from changing the program around it.
//!
//! Debian's build links the PSM libraries, which take over signals as they load. The `shm` provider
//! does so with its first endpoint, and `sockets` starts threads. A library that was built with
//! `-ffast-math` turns on flush-to-zero as it loads.

use std::ffi::{CString, c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use crate::process::{base_of, without_signals};

/// Room for the `fenv_t` of any platform.
type FloatEnvironment = [u64; 16];

unsafe extern "C" {
    static environ: AtomicPtr<*mut c_char>;
    fn fegetenv(environment: *mut FloatEnvironment) -> c_int;
    fn fesetenv(environment: *const FloatEnvironment) -> c_int;
}

/// Runs `call`, and then puts back the signal handlers and the floating-point mode. Threads that it
/// starts take no signal. It sees an environment `variable` with this value, unless the user has set that.
pub(super) fn leaving_no_trace<R>(variable: Option<(&str, String)>, call: impl FnOnce() -> R) -> R {
    // Otherwise one rank could take what libfabric has just installed for another as the program's.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    without_signals(|| {
        let actions: Vec<_> = (1..=libc::SIGRTMAX()).map(|it| (it, action_of(it))).collect();
        let mut environment = FloatEnvironment::default();
        // SAFETY: there is room for it.
        unsafe { fegetenv(&mut environment) };
        let result = match variable.filter(|(name, _)| std::env::var_os(name).is_none()) {
            Some((name, value)) => with_variable(&format!("{name}={value}"), call),
            None => call(),
        };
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

/// Some things libfabric takes only from the environment. `setenv` frees the list that other threads
/// may be reading, so this puts a new list in its place, and frees none.
fn with_variable<R>(assignment: &str, call: impl FnOnce() -> R) -> R {
    let own = CString::new(assignment).expect("it is text").into_raw();
    let replace = |added: Option<*mut c_char>| {
        // SAFETY: the list is null or ends in null. Whoever changes it promises that no thread reads it.
        let (place, list) = unsafe { (&environ, environ.load(Acquire)) };
        // SAFETY: as above.
        let entries = (0..).map_while(|at| unsafe { list.as_ref().map(|_| *list.add(at)) });
        let others = entries.take_while(|it| !it.is_null()).filter(|&it| it != own);
        place.store(
            Vec::from_iter(others.chain(added).chain([ptr::null_mut()])).leak().as_mut_ptr(),
            Release,
        );
    };
    replace(Some(own));
    let result = call();
    replace(None);
    result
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
