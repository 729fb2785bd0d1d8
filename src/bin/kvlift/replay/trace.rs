//! Workloads: the block ids of each request, read from a trace or generated.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// The tokens that one id of a trace stands for.
pub const TOKENS_PER_ID: u32 = 512;
const LONGEST_LINE: u64 = 16 << 20;

pub type Workload = Vec<Vec<u64>>;

/// Timestamps and lengths are not needed: a replay runs flat out, on whole blocks.
#[derive(Deserialize)]
struct Line {
    hash_ids: Vec<u64>,
}

/// The first `limit` requests of a JSON Lines file, or of standard input for "-".
pub fn read(path: &Path, limit: usize) -> Result<Workload> {
    let requests = match path == Path::new("-") {
        true => parse(io::stdin().lock(), limit),
        false => {
            File::open(path).map_err(Into::into).and_then(|file| parse(BufReader::new(file), limit))
        }
    };
    requests.with_context(|| format!("trace {}", path.display()))
}

pub fn parse(mut reader: impl BufRead, limit: usize) -> Result<Workload> {
    let (mut requests, mut line, mut number) = (Vec::new(), Vec::new(), 0);
    while requests.len() < limit
        && reader.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line)? > 0
    {
        number += 1;
        requests.extend(parse_line(&line).with_context(|| format!("line {number}"))?);
        line.clear();
    }
    ensure!(requests.iter().any(|ids| !ids.is_empty()), "it has no request with a block in it");
    Ok(requests)
}

/// `None` for a blank line.
fn parse_line(line: &[u8]) -> Result<Option<Vec<u64>>> {
    ensure!(
        line.len() as u64 <= LONGEST_LINE,
        "it is longer than the limit of {LONGEST_LINE} bytes"
    );
    ensure!(
        !matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
        "it is UTF-16: save the trace as UTF-8"
    );
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
    if line.is_empty() {
        return Ok(None);
    }
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "expected one JSON object a line, as {{\"hash_ids\": [0, 1]}}"
    );
    let parsed: Line = serde_json::from_slice(line).map_err(|error| {
        // serde counts lines within the text that it was given.
        anyhow!("{}", error.to_string().replace(" at line 1 column", " at column"))
    })?;
    Ok(Some(parsed.hash_ids))
}

/// Made-up conversations: all share a system prompt, and each turn resends the history.
pub fn generate(requests: usize) -> Workload {
    const OPEN_CONVERSATIONS: usize = 150;
    let rng = &mut fastrand::Rng::with_seed(1);
    let (mut conversations, mut fresh_ids) = (vec![vec![0u64]; OPEN_CONVERSATIONS], 1..);
    let mut next_turn = || {
        let history = &mut conversations[rng.usize(..OPEN_CONVERSATIONS)];
        if rng.u32(..4) == 0 {
            history.truncate(1);
        }
        history.extend(fresh_ids.by_ref().take(rng.usize(1..16)));
        history.clone()
    };
    (0..requests).map(|_| next_turn()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &[u8], limit: usize) -> Result<Workload, String> {
        parse(text, limit).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn untidy_files_read_like_clean_ones() {
        let text = "\u{feff}{\"hash_ids\": [1, 2], \"x\": null}\r\n \r\n\n  {\"hash_ids\":[]}\n{\"hash_ids\":[3]}";
        assert_eq!(parsed(text.as_bytes(), 9), Ok(vec![vec![1, 2], vec![], vec![3]]));
        assert_eq!(parsed(text.as_bytes(), 1), Ok(vec![vec![1, 2]]));
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for (line, cause) in [
            (&b"{\"hash_ids\": [1, -2]}"[..], "integer `-2`, expected u64 at column 19"),
            (b"{\"timestamp\": 0}", "missing field `hash_ids`"),
            (b"{\"hash_ids\": [1,", "EOF"),
            (b"[[1, 2]]", "one JSON object a line"),
            (b"\xff\xfe{\0", "UTF-16"),
            (&vec![b' '; 17 << 20], "longer than the limit"),
        ] {
            let error = parsed(&[b"{\"hash_ids\": [1]}\n\n", line].concat(), 9).unwrap_err();
            assert!(error.starts_with("line 3: ") && error.contains(cause), "{error}");
        }
        assert!(parsed(b"\n", 9).unwrap_err().contains("no request"));
    }
}
