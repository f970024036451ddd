//! The memory of a case's buffers.

use std::ptr::NonNull;

use rondel::Comm;

const PAGE_BYTES: usize = 4096;

/// Doubles that start on a page, as those of `collbench.c` do.
pub struct Pages {
    /// A pointer, since a request that was given part of a slice returns only that part.
    doubles: NonNull<[f64]>,
    _owner: Box<dyn AsMut<[f64]>>,
}

impl Pages {
    pub fn zeroed(comm: &Comm, count: usize, is_shared: bool) -> rondel::Result<Self> {
        let padded = count + PAGE_BYTES / size_of::<f64>();
        let mut owner: Box<dyn AsMut<[f64]>> = match is_shared {
            true => Box::new(comm.alloc(padded)?),
            false => Box::new(vec![0.0; padded]),
        };
        let all = (*owner).as_mut();
        let skipped = all.as_ptr().align_offset(PAGE_BYTES);
        let doubles = &mut all[skipped..skipped + count];
        // Until they are written, all private pages are one shared page of zeros.
        std::hint::black_box(&mut *doubles).fill(0.0);
        Ok(Self { doubles: doubles.into(), _owner: owner })
    }

    /// # Safety
    /// The slice is not used once the pages are dropped, or lent again.
    pub unsafe fn lend(&self) -> &'static mut [f64] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.doubles.as_ptr() }
    }
}
