//! What a context has decided for each signature and range of sizes.
//!
//! It only grows, and is read with no lock and no atomic write, since every start reads it. A hash
//! map under a lock of its own would double a short call's locking.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use crate::description::Description;

const ROOT_BITS: u32 = 5;
const CHILD_BITS: u32 = 2;

type Link<V> = OnceLock<Box<Node<V>>>;

struct Node<V> {
    signature: u64,
    sizes: [usize; 2],
    value: V,
    children: [Link<V>; 1 << CHILD_BITS],
}

/// A trie on the bits of a signature's hash. Each entry takes the first free place on its path.
pub struct Cache<V>([Link<V>; 1 << ROOT_BITS]);

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| OnceLock::new()))
    }
}

impl<V> Cache<V> {
    /// The value for `description`, or the place where it belongs.
    #[inline(always)]
    fn search(&self, description: &Description) -> Result<&V, &Link<V>> {
        let (signature, size) = (description.signature(), description.shared_bytes);
        let mut path = signature.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(ROOT_BITS);
        let mut link = &self.0[path as usize % self.0.len()];
        loop {
            let node = link.get().ok_or(link)?;
            if node.signature == signature && node.sizes[0] <= size && size <= node.sizes[1] {
                return Ok(&node.value);
            }
            path = path.rotate_left(CHILD_BITS);
            link = &node.children[path as usize % node.children.len()];
        }
    }

    #[inline(always)]
    pub fn get(&self, description: &Description) -> Option<&V> {
        self.search(description).ok()
    }

    /// Keeps `value` for all `sizes`, which include that of `description`, unless another thread has
    /// been quicker.
    pub fn insert(&self, description: &Description, sizes: RangeInclusive<usize>, value: V) -> &V {
        assert!(sizes.contains(&description.shared_bytes));
        let (signature, sizes) = (description.signature(), [*sizes.start(), *sizes.end()]);
        let mut node =
            Some(Box::new(Node { signature, sizes, value, children: Default::default() }));
        loop {
            match self.search(description) {
                Ok(value) => return value,
                Err(link) => node = node.and_then(|it| link.set(it).err()),
            }
        }
    }
}
