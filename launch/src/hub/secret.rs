//! `RONDEL_SECRET`, and the keys that come of it.

use hkdf::Hkdf;
use rondel_transport::ConnectError;
use sha2::Sha256;

use crate::seal::Key;
use crate::variables::Variables;

/// The variable that gives a `MASTER_ADDR` job its secret.
pub const SECRET_VARIABLE: &str = "RONDEL_SECRET";

/// Whoever has a proof can try guesses at it on a machine of their own.
const LEAST_CHARACTERS: usize = 16;

/// It has no `Debug`, so that nothing can print it.
#[derive(Clone, Copy)]
pub struct Secret(Key);

impl Secret {
    pub fn of(variables: Variables<'_>) -> Result<Option<Self>, ConnectError> {
        let Some(text) = variables.get(SECRET_VARIABLE) else { return Ok(None) };
        // One that comes from a file may end in a newline.
        let text = text.trim();
        // Bytes that are no text all read as the replacement character.
        if text.chars().count() < LEAST_CHARACTERS || text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(ConnectError::Launcher(format!(
                "{SECRET_VARIABLE} must be text of at least {LEAST_CHARACTERS} characters; \
                 `openssl rand -hex 16` makes a good one"
            )));
        }
        Ok(Some(Self(Hkdf::<Sha256>::extract(Some(b"rondel hub"), text.as_bytes()).0.into())))
    }

    /// A key that only those can have who know the secret and name the same `purpose`.
    pub fn key(&self, purpose: &[&[u8]]) -> Key {
        let (mut key, source) = (Key::default(), Hkdf::<Sha256>::from_prk(&self.0));
        let expanded =
            source.expect("it is as long as a hash").expand_multi_info(purpose, &mut key);
        expanded.expect("a key is short");
        key
    }
}
