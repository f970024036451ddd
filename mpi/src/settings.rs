//! What a rank's environment and machine say of how, and whether, it can be served.

use rondel::{Progress, Settings, raw};

use crate::devices;
use crate::machine::gpus;

/// This rank's settings, or why it cannot be served. If it can, its log is started.
pub fn adopt() -> Result<Settings, String> {
    wants_report()?;
    wants_shared_memory()?;
    if switch("RONDEL_MPI_CUDA_STREAM", "default", "none")? {
        devices::ignore_streams();
    }
    let settings = Settings::from_env().map_err(|cause| cause.to_string())?;
    if raw::progress_mode(&settings) == Progress::Poll {
        let cause = "RONDEL_PROGRESS=poll would not advance calls while a rank is in the host";
        return Err(format!("{cause}; use auto or thread"));
    }
    if !switch("RONDEL_MPI_DEVICES", "auto", "none")? {
        gpus::check()?;
    }
    raw::log_to_stderr()?;
    Ok(settings)
}

pub fn wants_report() -> Result<bool, String> {
    switch("RONDEL_MPI_REPORT", "0", "1")
}

pub fn wants_shared_memory() -> Result<bool, String> {
    switch("RONDEL_MPI_ALLOC_MEM", "host", "shared")
}

/// Whether the variable `name` is `on`. Unset, it is `off`.
fn switch(name: &str, off: &str, on: &str) -> Result<bool, String> {
    match std::env::var(name).unwrap_or_default().trim().to_lowercase().as_str() {
        value if value.is_empty() || value == off => Ok(false),
        value if value == on => Ok(true),
        value => Err(format!("{name}={value}: expected {off} or {on}")),
    }
}
