//! The memory of a case's buffers.

use std::ptr::NonNull;

use rondel::Comm;

const PAGE_BYTES: usize = 4096;

/// Makes zeroed doubles that start on a page, as those of `collbench.c` do, and frees them together.
pub struct Pages {
    is_shared: bool,
    owners: Vec<Box<dyn AsMut<[f64]>>>,
}

impl Pages {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, owners: Vec::new() }
    }

    /// # Safety
    /// The slice is not used once the pages are dropped.
    pub unsafe fn take(&mut self, comm: &Comm, count: usize) -> rondel::Result<&'static mut [f64]> {
        let padded = count + PAGE_BYTES / size_of::<f64>();
        self.owners.push(match self.is_shared {
            true => Box::new(comm.alloc(padded)?),
            false => Box::new(vec![0.0; padded]),
        });
        let mut all =
            NonNull::from(self.owners.last_mut().expect("it was pushed").as_mut().as_mut());
        let skipped = all.cast::<f64>().align_offset(PAGE_BYTES);
        // SAFETY: the caller's promise.
        let doubles = &mut unsafe { all.as_mut() }[skipped..skipped + count];
        // Until they are written, all private pages are one shared page of zeros.
        std::hint::black_box(&mut *doubles).fill(0.0);
        Ok(doubles)
    }
}
