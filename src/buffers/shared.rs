//! Buffers that the ranks of a node read straight out of.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use rondel_transport::shm::{Allocation, LEAST_SHARED_BYTES};

use crate::{Comm, Element, Error, ErrorKind, Result};

/// The least that a page is aligned to.
const PAGE_BYTES: usize = 4096;

/// Elements in memory that the ranks of this node share, from [`Comm::alloc`]. It is a slice in all
/// else, and no other rank ever writes it.
pub struct SharedBuffer<T> {
    elements: NonNull<[T]>,
    /// `None` if the elements are a box.
    allocation: Option<Allocation>,
}

// SAFETY: it owns its elements, as a box does.
unsafe impl<T: Send> Send for SharedBuffer<T> {}
// SAFETY: the same.
unsafe impl<T: Sync> Sync for SharedBuffer<T> {}

impl Comm {
    /// Allocates `len` zeroed elements that a receiver on this node reads directly.
    /// That saves a copy in each message of 32 KiB or more, also from a part of the buffer.
    ///
    /// It is not a collective, and each rank chooses its kind of buffer by itself. The buffer serves
    /// every communicator of the job, and may outlive them. Allocating takes system calls, so keep it.
    ///
    /// A forked child cannot reach the memory, and gets a segmentation fault if it tries. Copy what
    /// the child needs into a `Vec` first.
    ///
    /// ```
    /// # let comm = rondel::init()?;
    /// let mut gradient = comm.alloc::<f32>(1 << 20)?;
    /// gradient.fill(1.0);
    /// let gradient = comm.iallreduce(gradient, rondel::Sum)?.wait()?;
    /// assert_eq!(gradient[0], comm.ranks() as f32);
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn alloc<T: Element>(&self, len: usize) -> Result<SharedBuffer<T>> {
        self.job.check_process()?;
        let out_of_memory = || {
            let (rank, size) = (self.rank(), size_of::<T>());
            let message =
                format!("rank {rank}, alloc: no memory for {len} elements of {size} bytes");
            Error::new(ErrorKind::OutOfMemory, message)
        };
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(out_of_memory)?;
        if bytes < LEAST_SHARED_BYTES || align_of::<T>() > PAGE_BYTES {
            let mut elements = Vec::new();
            elements.try_reserve_exact(len).map_err(|_| out_of_memory())?;
            // SAFETY: zero bytes are a valid element.
            elements.resize(len, unsafe { std::mem::zeroed() });
            return Ok(SharedBuffer {
                elements: Box::leak(elements.into_boxed_slice()).into(),
                allocation: None,
            });
        }
        let allocation = self.job.heap.allocate(bytes).map_err(|_| out_of_memory())?;
        let elements = NonNull::slice_from_raw_parts(allocation.bytes().cast(), len);
        Ok(SharedBuffer { elements, allocation: Some(allocation) })
    }
}

impl<T> Deref for SharedBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements are aligned, zeroed or written since, and this value's alone to write.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for SharedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> AsRef<[T]> for SharedBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for SharedBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<'a, T> IntoIterator for &'a SharedBuffer<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut SharedBuffer<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: fmt::Debug> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

impl<T> Drop for SharedBuffer<T> {
    fn drop(&mut self) {
        if self.allocation.is_none() {
            // SAFETY: `alloc` leaked this box.
            drop(unsafe { Box::from_raw(self.elements.as_ptr()) });
        }
    }
}
