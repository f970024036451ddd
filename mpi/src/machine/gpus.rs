//! Whether a program may pass the host pointers to a GPU, which rondel would take for its own memory.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;

use crate::devices::SERVES_CUDA;
use crate::host::find_anywhere;

struct Kind {
    name: &'static str,
    /// Any of these shows that the machine has one.
    files: &'static [&'static str],
    /// The host's functions that say whether it accepts their pointers.
    queries: &'static [&'static CStr],
    /// UCX's module for them, through which a host accepts them whatever its query says.
    module: &'static str,
    /// If the file proves little: the libraries of which a user of these devices has loaded one.
    runtimes: Option<&'static [&'static str]>,
}

const CUDA: Kind = Kind {
    name: "CUDA",
    // The second is a Tegra's, and the third is how WSL shows any GPU.
    files: &["/dev/nvidiactl", "/dev/nvmap", "/dev/dxg"],
    queries: &[c"MPIX_Query_cuda_support"],
    module: "libuct_cuda",
    runtimes: None,
};

const ROCM: Kind = Kind {
    name: "ROCm",
    files: &["/dev/kfd"],
    queries: &[c"MPIX_Query_rocm_support", c"MPIX_Query_hip_support"],
    module: "libuct_rocm",
    runtimes: None,
};

const LEVEL_ZERO: Kind = Kind {
    name: "Level Zero",
    // Every machine with a screen has it.
    files: &["/dev/dri"],
    queries: &[c"MPIX_Query_ze_support"],
    module: "libuct_ze",
    runtimes: Some(&["libze_loader", "libsycl", "libomptarget"]),
};

fn ask(query: &CStr) -> Option<bool> {
    type Query = extern "C" fn() -> c_int;
    // SAFETY: both MPIs declare these as `int (void)`.
    let query =
        unsafe { std::mem::transmute::<*mut c_void, Query>(find_anywhere(query)?.as_ptr()) };
    Some(query() != 0)
}

impl Kind {
    fn may_be_accepted(&self) -> bool {
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let is_loaded = |library: &&str| maps.contains(&format!("/{library}."));
        let answer = self.queries.iter().find_map(|query| ask(query));
        // A host that cannot be asked may well accept them.
        answer.unwrap_or_else(|| self.runtimes.is_none_or(|it| it.iter().any(is_loaded)))
            || is_loaded(&self.module)
    }
}

/// Objects if there is a device whose pointers the host may accept, and this build does not.
pub fn check() -> Result<(), String> {
    for kind in [CUDA, ROCM, LEVEL_ZERO].iter().skip(usize::from(SERVES_CUDA)) {
        let file = kind.files.iter().find(|file| Path::new(file).exists());
        if let Some(file) = file.filter(|_| kind.may_be_accepted()) {
            return Err(format!(
                "buffers may be on a GPU, since {file} exists and the host may accept {}'s \
                 pointers; set RONDEL_MPI_DEVICES=none if none is",
                kind.name
            ));
        }
    }
    Ok(())
}
