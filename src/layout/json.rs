//! A layout as stored JSON. Users keep these, so every version must stay readable.

use super::{Config, Layout};
use crate::error::{Error, Result, bail};
use crate::json;
use serde::{Deserialize, Serialize};

const FORMAT: &str = "kvlift.layout";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    config: Config,
}

impl Layout {
    pub fn to_json(&self) -> Result<String> {
        let header = Header { format: FORMAT.into(), version: VERSION };
        json::print(&Document { header, config: self.config })
    }

    /// Every field is required, so that a misspelt one cannot fall back to a default and move the
    /// wrong bytes. Other fields are ignored.
    pub fn from_json(text: &str) -> Result<Self> {
        let Header { format, version } = json::parse(text, "layout")?;
        if format != FORMAT {
            bail!(BadFormat, "layout JSON: format is {format:?}, but must be {FORMAT:?}");
        }
        if version != VERSION {
            bail!(
                BadFormat,
                "layout JSON: version is {version}, but this kvlift reads version {VERSION}"
            );
        }
        Self::new(json::parse(text, "layout")?)
            .map_err(|error| Error::BadFormat(format!("layout JSON: {error}")))
    }
}
