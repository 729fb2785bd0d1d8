//! The one place where the library reads and writes JSON text.

use crate::error::{Error, Result, bail};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::fmt;
use std::marker::PhantomData;

/// The largest layout prints as about 20 MiB.
const MAX_BYTES: usize = 32 << 20;
/// RFC 8259 lets a parser ignore this, but serde_json has no option to.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Parses a JSON object; `what` names it in errors.
pub fn parse<T: DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    if text.len() > MAX_BYTES {
        bail!(BadFormat, "{what} JSON has {} bytes, but the limit is {MAX_BYTES}", text.len());
    }
    match serde_json::from_str(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)) {
        Ok(Object(value)) => Ok(value),
        Err(error) => bail!(BadFormat, "{what} JSON: {error}"),
    }
}

pub fn print(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}

/// A `T` that is read only from an object. By itself, serde also fills a struct from an array.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = Object<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("'{' (the text must be an object)")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Sample {
        count: u32,
    }

    #[test]
    fn only_an_object_is_accepted() {
        for text in [r#"{"count": 1}"#, "\u{feff} {\"count\": 1}\n"] {
            assert_eq!(parse(text, "sample"), Ok(Sample { count: 1 }));
        }
        for text in ["[1]", "1", "null", "", "\u{feff}\u{feff}{\"count\": 1}", r#"{"count": 1} 2"#]
        {
            assert!(matches!(parse::<Sample>(text, "sample"), Err(Error::BadFormat(_))), "{text}");
        }
    }
}
