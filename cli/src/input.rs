//! The text and the JSON of the files that the command is given.

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiter::serde::{Error, JiterDeserializer};
use serde::de::DeserializeOwned;
use std::io::Read;

/// The same text as UTF-8, with no byte-order mark.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// JSON as Python writes it, where `NaN`, `Infinity` and `-Infinity` are numbers.
pub fn parse_json<T: DeserializeOwned>(text: &[u8]) -> Result<T, Error> {
    let mut parser = JiterDeserializer::new(text).with_allow_inf_nan();
    let value = T::deserialize(&mut parser)?;
    parser.finish()?;
    Ok(value)
}
