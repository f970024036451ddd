//! Wording that the messages of all crates share.

use std::any::Any;
use std::fmt::Display;

/// The ending of a noun, for `count` of it.
pub fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

/// `1 rank`, `4 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", plural(count))
}

/// `message`, and below it any `remedy`.
pub fn hinted(message: impl Display, remedy: Option<&str>) -> String {
    remedy.map_or_else(|| message.to_string(), |remedy| format!("{message}\n  hint: {remedy}"))
}

/// The text that a panic was raised with.
pub fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(no message)").to_owned()
}
