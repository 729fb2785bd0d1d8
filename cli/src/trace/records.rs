//! Cuts a trace into its JSON objects: one a line, or a session that is the whole file.

use crate::input;
use anyhow::{Context, Result, anyhow, bail, ensure};
use jiter::serde::Error;
use jiter::{Jiter, JsonErrorType};
use serde::Deserialize;
use serde_json::Value;
use std::io::{BufRead, Read};

const FORMAT: &str = "a trace has one JSON object a line, as {\"hash_ids\": [0, 1]}";
const LONGEST_LINE: usize = 16 << 20;
/// Each request of an agent lists all of its blocks, so published sessions are far over a line's limit.
const LARGEST_SESSION: usize = 1 << 30;

/// A request, which has `hash_ids`, or a session or a subagent, which has `requests`. Timestamps
/// are not needed: a replay does not pause between requests.
#[derive(Deserialize)]
#[serde(expecting = "a request, as {\"hash_ids\": [0, 1]}")]
pub struct Record {
    pub hash_ids: Option<Vec<u64>>,
    pub requests: Option<Vec<Record>>,
    pub block_size: Option<Value>,
    pub hash_id_scope: Option<Value>,
    pub input_length: Option<Value>,
    /// What a session calls `input_length`.
    #[serde(rename = "in")]
    pub input: Option<Value>,
}

pub struct Records<R> {
    reader: R,
    text: Vec<u8>,
    /// The line on which the last record starts, counted from 1.
    pub line: usize,
    is_first: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, text: Vec::new(), line: 0, is_first: true }
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        loop {
            self.line += 1;
            self.text.clear();
            self.read_line().with_context(|| format!("line {}", self.line))?;
            if self.text.is_empty() {
                return Ok(None);
            }
            if !self.text.trim_ascii().is_empty() {
                return self.parse().map(Some);
            }
        }
    }

    fn read_line(&mut self) -> Result<()> {
        self.extend(LONGEST_LINE, Until::LineEnd)?;
        if self.text.len() > LONGEST_LINE {
            ensure!(is_session(&self.text), "it is longer than the limit of {LONGEST_LINE} bytes");
            self.read_session(Until::LineEnd)?;
        }
        Ok(())
    }

    fn read_session(&mut self, until: Until) -> Result<()> {
        self.extend(LARGEST_SESSION, until)?;
        ensure!(
            self.text.len() <= LARGEST_SESSION,
            "its session is larger than the limit of {LARGEST_SESSION} bytes"
        );
        Ok(())
    }

    /// Reads on, but no further than one byte past `limit`.
    fn extend(&mut self, limit: usize, until: Until) -> Result<()> {
        const STEP: usize = 1 << 20;
        let is_done = |text: &[u8]| until == Until::LineEnd && text.ends_with(b"\n");
        while self.text.len() <= limit && !is_done(&self.text) {
            let step = STEP.min(limit + 1 - self.text.len());
            self.text.try_reserve(step).context("there is not the memory to read it")?;
            if self.reader.by_ref().take(step as u64).read_until(b'\n', &mut self.text)? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// The first record may go on past its line, if it is a session.
    fn parse(&mut self) -> Result<Record> {
        let line = self.line;
        let is_first = std::mem::take(&mut self.is_first);
        let text = self.text.trim_ascii_end();
        let error = match input::parse_json(text) {
            Ok(record) => return Ok(record),
            Err(error) if is_first && is_cut_short(&error) => locate(&error, text, line),
            Err(error) => bail!("{}; {FORMAT}", locate(&error, text, line)),
        };
        self.extend(LONGEST_LINE, Until::FileEnd)?;
        if !is_session(&self.text) {
            bail!("{error}; a request must be on one line, and {FORMAT}");
        }
        self.read_session(Until::FileEnd)?;
        input::parse_json(&self.text).map_err(|error| locate(&error, &self.text, line))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Until {
    LineEnd,
    FileEnd,
}

/// Whether an object with `requests` starts here: only a session may pass the limits of a line. The
/// text may end anywhere after that key.
fn is_session(text: &[u8]) -> bool {
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    let mut found = parser.next_object().map(|key| key.map(|key| key == "requests"));
    while matches!(found, Ok(Some(false))) && parser.next_skip().is_ok() {
        found = parser.next_key().map(|key| key.map(|key| key == "requests"));
    }
    matches!(found, Ok(Some(true)))
}

fn is_cut_short(error: &Error) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingValue};
    matches!(error, Error::Syntax(error)
        if matches!(error.error_type, EofWhileParsingList | EofWhileParsingObject | EofWhileParsingValue))
}

/// Names the error's place in the file, given the line on which `text` starts.
fn locate(error: &Error, text: &[u8], first_line: usize) -> anyhow::Error {
    let cause = match error {
        Error::Syntax(error) => error.error_type.to_string(),
        Error::Data { message, .. } => message.clone(),
        other => other.to_string(),
    };
    match error.get_position(text) {
        Some(at) => {
            anyhow!("line {}: {cause:.200} at column {}", first_line + at.line - 1, at.column)
        }
        None => anyhow!("line {first_line}: {cause:.200}"),
    }
}
