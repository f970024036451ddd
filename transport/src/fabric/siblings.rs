//! Endpoints of the `shm` provider that share a process use each other's mappings, so that closing
//! one would crash the rest. They close together, when the last is dropped.

use std::mem::ManuallyDrop;
use std::process;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use derive_more::{Deref, DerefMut};

use super::endpoint::Endpoint;

type Retired = Mutex<Vec<Endpoint>>;

/// An endpoint that stays open for as long as a sibling may touch it.
#[derive(Deref, DerefMut)]
pub(super) struct Held {
    #[deref(forward)]
    #[deref_mut(forward)]
    endpoint: ManuallyDrop<Endpoint>,
    retired: Option<Arc<Retired>>,
}

impl Held {
    pub fn new(endpoint: Endpoint, provider: &str) -> Self {
        static SHARED: Mutex<Weak<Retired>> = Mutex::new(Weak::new());
        let retired = (provider == "shm").then(|| {
            let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
            let retired = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&retired);
            retired
        });
        Self { endpoint: ManuallyDrop::new(endpoint), retired }
    }

    /// [`Endpoint::insert`], but on 2.x a sibling goes by another spelling of its name.
    ///
    /// When the provider recognises a sibling's name, it does not record where it has that sibling's
    /// memory, and the sibling's replies then point to an offset from null. `shm_open` ignores a
    /// leading slash, so with one the sibling is mapped as any other process is.
    pub fn insert(&mut self, address: &[u8]) -> Result<u64, String> {
        const SCHEME: &str = "fi_shm://";
        // The ranks share a pid namespace, or they would have been refused.
        let is_sibling = address.starts_with(format!("{SCHEME}{}:", process::id()).as_bytes());
        if is_sibling && self.library().major_version() >= 2 {
            let (scheme, name) = address.split_at(SCHEME.len());
            return self.endpoint.insert(&[scheme, b"/", name].concat());
        }
        self.endpoint.insert(address)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: it is taken once, here.
        let endpoint = unsafe { ManuallyDrop::take(&mut self.endpoint) };
        if let Some(retired) = &self.retired {
            retired.lock().unwrap_or_else(PoisonError::into_inner).push(endpoint);
        }
    }
}
