//! Values as bytes. A failure or a panic of a user's code is the cause of its call's error.
//!
//! The format is MessagePack with the names of fields. Untagged enums, flattened structs and
//! `serde_json::Value` need one that describes itself, which postcard and bincode do not. It claims to be
//! for humans since serde does so inside such types, and an address or a UUID must not change its form there.

use rmp_serde::{Deserializer, Serializer};
use rondel_progress::sizing::{Element, ElementType};
use rondel_progress::{Cause, catching};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// That of the vectors which carry values.
pub(super) const ENCODED: Element = Element::plain(ElementType::ENCODED);

/// Runs a user's code as the step with this name.
pub(super) fn step<R>(name: &'static str, code: impl FnOnce() -> R) -> Result<R, Cause> {
    catching(code).map_err(|panic| Cause::StepPanicked(name, panic))
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Cause> {
    let mut encoder = Serializer::new(Vec::new()).with_struct_map().with_human_readable();
    step("encode", || value.serialize(&mut encoder))?
        .map_err(|cause| Cause::Invalid(format!("cannot encode the value: {cause}")))?;
    Ok(encoder.into_inner())
}

/// The decoder borrows from `bytes`, and so allocates nothing for a length that they only claim.
pub(super) fn decode<V: DeserializeOwned>(bytes: &[u8], source: usize) -> Result<V, Cause> {
    let mut decoder = Deserializer::from_read_ref(bytes).with_human_readable();
    step("decode", || V::deserialize(&mut decoder))?
        .map_err(|cause| Cause::Unpack(format!("{cause} (it is from rank {source})")))
}
