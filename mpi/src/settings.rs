//! What a rank's environment and machine say of how, and whether, it can be served.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;

use rondel::{Progress, Settings, raw};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::host::{Host, find, fortran};

/// This rank's settings, or why it cannot be served. If it can, its log is started.
pub fn adopt(host: &Host) -> Result<Settings, String> {
    wants_report()?;
    let settings = Settings::from_env().map_err(|cause| cause.to_string())?;
    if raw::progress_mode(&settings) == Progress::Poll {
        let cause = "RONDEL_PROGRESS=poll would not advance calls while a rank is in the host";
        return Err(format!("{cause}; use auto or thread"));
    }
    if !switch("RONDEL_MPI_DEVICES", "auto", "none")? && may_meet_device_pointers() {
        return Err("buffers may be on a GPU; set RONDEL_MPI_DEVICES=none if none is".into());
    }
    fortran::check(host.abi)?;
    start_log()?;
    Ok(settings)
}

pub fn wants_report() -> Result<bool, String> {
    switch("RONDEL_MPI_REPORT", "0", "1")
}

/// Whether the variable `name` is `on`. Unset, it is `off`.
fn switch(name: &str, off: &str, on: &str) -> Result<bool, String> {
    match std::env::var(name).unwrap_or_default().trim().to_lowercase().as_str() {
        value if value.is_empty() || value == off => Ok(false),
        value if value == on => Ok(true),
        value => Err(format!("{name}={value}: expected {off} or {on}")),
    }
}

fn start_log() -> Result<(), String> {
    let filter = std::env::var("RONDEL_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = filter.as_deref().unwrap_or("warn").parse::<Targets>();
    let filter = filter.map_err(|cause| format!("RONDEL_LOG: {cause}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let subscriber = tracing_subscriber::registry().with(lines).with(filter);
    subscriber.try_init().map_err(|cause| cause.to_string())
}

/// Whether the host accepts device pointers that this build does not, and there is a device to have
/// them from.
fn may_meet_device_pointers() -> bool {
    let ask = |query: &CStr| {
        type Query = extern "C" fn() -> c_int;
        // SAFETY: both MPIs declare these as `int (void)`.
        let query = unsafe { std::mem::transmute::<*mut c_void, Query>(find(query)?.as_ptr()) };
        Some(query() != 0)
    };
    let kinds: [(&str, &[&CStr]); 3] = [
        ("/dev/nvidiactl", &[c"MPIX_Query_cuda_support"]),
        ("/dev/kfd", &[c"MPIX_Query_rocm_support", c"MPIX_Query_hip_support"]),
        ("/dev/dri", &[c"MPIX_Query_ze_support"]),
    ];
    kinds.iter().skip(usize::from(crate::devices::SERVES_CUDA)).any(|(device, queries)| {
        // A host that cannot be asked may well accept CUDA's.
        let answer = queries.iter().find_map(|query| ask(query));
        answer.unwrap_or(*device == kinds[0].0) && Path::new(device).exists()
    })
}
