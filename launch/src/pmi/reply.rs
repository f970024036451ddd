//! Reading what a PMI-1 server says.

/// A line of `key=value` words, in any order.
#[derive(Debug)]
pub struct Reply<'a>(&'a str);

impl<'a> Reply<'a> {
    /// Reads a line that must be a successful `command`. The error says what is wrong with it.
    pub fn parse(line: &'a [u8], command: &str) -> Result<Self, String> {
        let quoted = || format!("{:?}", String::from_utf8_lossy(line.trim_ascii()));
        let reply = Self(str::from_utf8(line).map_err(|_| format!("{} is not text", quoted()))?);
        if reply.get("cmd") != Some(command) {
            return Err(format!("expected cmd={command}, but got {}", quoted()));
        }
        if reply.get("rc").is_some_and(|code| code != "0") {
            return Err(format!("it refused with {}", quoted()));
        }
        Ok(reply)
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        let mut pairs = self.0.split_ascii_whitespace().filter_map(|word| word.split_once('='));
        pairs.find(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// The value of `key`.
    pub fn text(&self, key: &str) -> Result<&'a str, String> {
        self.get(key).ok_or_else(|| format!("there is no {key} in {:?}", self.0.trim_ascii()))
    }

    /// The value of `key`, which must be a number.
    pub fn number(&self, key: &str) -> Result<u32, String> {
        let text = self.text(key)?;
        text.parse().map_err(|_| format!("{key} is {text:?}, not a number"))
    }
}
