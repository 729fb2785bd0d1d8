//! The text and the JSON of the files that the command is given.

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiter::JsonErrorType;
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
    let value = T::deserialize(&mut parser).map_err(clarify)?;
    parser.finish()?;
    Ok(value)
}

/// The parser takes whatever starts no other value, such as `True`, for a bad number.
fn clarify(mut error: Error) -> Error {
    if let Error::Syntax(syntax) = &mut error
        && syntax.error_type == JsonErrorType::InvalidNumber
    {
        syntax.error_type = JsonErrorType::ExpectedSomeValue;
    }
    error
}
