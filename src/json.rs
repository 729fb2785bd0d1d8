//! The one place where the library reads and writes JSON text.

use crate::error::{Error, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest layout prints as about 20 MiB.
const MAX_BYTES: usize = 32 << 20;

/// Parses a JSON object; `what` names it in errors. A byte-order mark is skipped.
pub fn parse<T: DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    if text.len() > MAX_BYTES {
        bail!(BadFormat, "{what} JSON has {} bytes, but the limit is {MAX_BYTES}", text.len());
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    // serde would also fill a struct from an array, by position.
    if !text.trim_start().starts_with('{') {
        bail!(BadFormat, "{what} JSON must be an object, starting with '{{'");
    }
    serde_json::from_str(text).map_err(|error| Error::BadFormat(format!("{what} JSON: {error}")))
}

pub fn print(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}
