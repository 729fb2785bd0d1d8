//! A layout as stored JSON. Users keep these, so every version must stay readable.

use super::definition::Layout;
use super::dimensions::Dimensions;
use super::plane::Plane;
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
struct Document<Body> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    body: Body,
}

const PLANES: &str = "planes";

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

/// The dimensions are read by themselves: to flatten them, serde would keep every unknown field.
#[derive(Serialize, Deserialize)]
struct Planes {
    kind: String,
    #[serde(flatten, skip_deserializing)]
    dimensions: Option<Dimensions>,
    alignment: u32,
    planes: Vec<Plane>,
}

impl Layout {
    pub fn to_json(&self) -> Result<String> {
        let header = Header { format: FORMAT.into(), version: VERSION };
        if let Some(config) = self.config {
            return json::print(&Document { header, body: config });
        }
        let body = Planes {
            kind: PLANES.into(),
            dimensions: Some(self.dimensions()),
            alignment: self.alignment,
            planes: self.planes.clone(),
        };
        json::print(&Document { header, body })
    }

    /// Every field but a named kind's `dtype` is required, so that a misspelt one cannot fall back
    /// to a default and move the wrong bytes. Other fields are ignored.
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
        let layout = if json::parse::<Kind>(text, "layout")?.kind == PLANES {
            let dimensions: Dimensions = json::parse(text, "layout")?;
            let Planes { alignment, planes, .. } = json::parse(text, "layout")?;
            Self::from_planes(dimensions, planes, None, alignment)
        } else {
            Self::new(json::parse(text, "layout")?)
        };
        layout.map_err(|error| Error::BadFormat(format!("layout JSON: {error}")))
    }
}
