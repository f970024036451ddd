//! Programs that would be unsound, and so must not compile. [`Comm::scope`](crate::Comm::scope) has
//! another: writing a buffer whose request was forgotten.
//!
//! A scoped request leaves its scope:
//!
//! ```compile_fail,E0521
//! let (comm, mut values, mut kept) = (rondel::init().unwrap(), [1], None);
//! comm.scope(|s| Ok(kept = Some(s.iallreduce(&mut values, rondel::Sum)?)));
//! ```
//!
//! A scoped call borrows what ends before the scope does:
//!
//! ```compile_fail,E0597
//! rondel::init().unwrap().scope(|s| {
//!     let mut values = [1];
//!     s.iallreduce(&mut values, rondel::Sum)?;
//!     Ok(())
//! });
//! ```
//!
//! An output is read in flight:
//!
//! ```compile_fail,E0502
//! let mut values = vec![1];
//! rondel::init().unwrap().scope(|s| {
//!     let _request = s.iallreduce(&mut values, rondel::Sum)?;
//!     Ok(values[0])
//! });
//! ```
//!
//! The buffers of a persistent call are kept across its start:
//!
//! ```compile_fail,E0499
//! let mut sum = rondel::init().unwrap().allreduce_init(vec![1], rondel::Sum).unwrap();
//! let values = sum.buffers_mut().unwrap();
//! sum.start();
//! values.clear();
//! ```
//!
//! A call that may be forgotten borrows its buffer:
//!
//! ```compile_fail,E0597
//! let mut values = [1];
//! rondel::init().unwrap().iallreduce(&mut values, rondel::Sum);
//! ```
//!
//! Or its operator does:
//!
//! ```compile_fail,E0373
//! let bias = 1;
//! rondel::init().unwrap().iallreduce(vec![1], |a: i32, b: i32| a + b + bias);
//! ```
//!
//! An operator, which the helper thread may run, is tied to one thread:
//!
//! ```compile_fail,E0277
//! let bias = std::rc::Rc::new(1);
//! rondel::init().unwrap().allreduce(&mut [1], move |a: i32, b: i32| a + b + *bias);
//! ```
//!
//! Or a buffer is:
//!
//! ```compile_fail,E0277
//! rondel::init().unwrap().isend(std::rc::Rc::new([1]), 0, 0);
//! ```
//!
//! Elements other than `bool` do not accept every bit pattern:
//!
//! ```compile_fail,E0277
//! rondel::init().unwrap().bcast(&mut ['a'], 0);
//! ```
//!
//! A datatype of another type writes a `bool`:
//!
//! ```compile_fail,E0599
//! rondel::Layout::<bool>::repeated(&rondel::Datatype::of::<u8>(), 1);
//! ```
//!
//! An output is shared:
//!
//! ```compile_fail,E0277
//! rondel::init().unwrap().ibcast(std::sync::Arc::new([1]), 0);
//! ```
//!
//! A datatype names the padding of an element:
//!
//! ```compile_fail,E0599
//! rondel::Layout::<rondel::Indexed<f64>>::repeated(&rondel::Datatype::of::<u8>(), 16);
//! ```
//!
//! Another crate vouches for a buffer:
//!
//! ```compile_fail,E0277
//! struct Anywhere;
//! impl rondel::Buffer for Anywhere {
//!     type Element = u8;
//! }
//! ```
//!
//! Or for an element:
//!
//! ```compile_fail,E0277
//! #[derive(Clone, Copy)]
//! struct Pointer(&'static u8);
//! impl rondel::Element for Pointer {}
//! ```
//!
//! Safe code reaches the engine:
//!
//! ```compile_fail,E0133
//! rondel::raw::channel(&rondel::init().unwrap());
//! ```
