//! Turns a trace's records into the block ids of each request.

use super::id_size::{IdSize, IdSizeFinder};
use super::records::{Record, Records};
use crate::input;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::Path;

pub struct Trace {
    pub requests: Vec<Vec<u64>>,
    pub id_size: IdSize,
}

/// The first `limit` requests of a file, or of standard input for "-". With `id_size`, what the
/// trace says of that is not looked at.
pub fn read(path: &Path, limit: usize, id_size: Option<IdSize>) -> Result<Trace> {
    let name = || format!("trace {}", path.display());
    if path == Path::new("-") {
        return parse(io::stdin().lock(), limit, id_size).with_context(name);
    }
    let file = File::open(path).with_context(name)?;
    parse(file, limit, id_size).with_context(name)
}

pub fn parse(file: impl Read, limit: usize, id_size: Option<IdSize>) -> Result<Trace> {
    let mut records = Records::new(BufReader::new(input::decode(file)));
    let mut trace = PartialTrace {
        requests: Vec::new(),
        limit,
        finder: id_size.is_none().then(IdSizeFinder::new),
        local_sessions: Vec::new(),
        records: 0,
        lacks_scope: false,
    };
    while trace.requests.len() < limit {
        let Some(record) = records.next()? else { break };
        trace.add_record(record).with_context(|| format!("line {}", records.line))?;
    }
    let PartialTrace { mut requests, finder, local_sessions, records, .. } = trace;
    ensure!(requests.iter().any(|ids| !ids.is_empty()), "it has no request with a block in it");
    if records > 1 && !local_sessions.is_empty() {
        renumber(&mut requests, &local_sessions);
    }
    let id_size = id_size.or(finder.map(IdSizeFinder::finish)).expect("one of the two is there");
    Ok(Trace { requests, id_size })
}

/// A trace, as far as it has been read.
struct PartialTrace {
    requests: Vec<Vec<u64>>,
    limit: usize,
    finder: Option<IdSizeFinder>,
    /// The requests of each session whose ids mean nothing outside it.
    local_sessions: Vec<Range<usize>>,
    records: usize,
    /// Whether a session did not say if its ids are its own.
    lacks_scope: bool,
}

impl PartialTrace {
    fn add_record(&mut self, mut record: Record) -> Result<()> {
        self.records += 1;
        let is_session = record.hash_ids.is_none() && record.requests.is_some();
        let scope = if is_session { record.hash_id_scope.take() } else { None };
        if is_session && scope.is_none() {
            self.lacks_scope = true;
        }
        ensure!(
            self.records == 1 || !self.lacks_scope,
            "a session that is not alone in its trace needs a hash_id_scope, \"local\" or \"global\""
        );
        let start = self.requests.len();
        self.add_requests(record)?;
        match scope {
            Some(scope) if scope == "local" => self.local_sessions.push(start..self.requests.len()),
            Some(scope) if scope != "global" => {
                bail!("hash_id_scope is {:.60}, but must be local or global", scope.to_string())
            }
            _ => {}
        }
        Ok(())
    }

    /// A subagent's requests go where it is listed, and share its session's ids.
    fn add_requests(&mut self, record: Record) -> Result<()> {
        if self.requests.len() == self.limit {
            return Ok(());
        }
        let number = self.requests.len() + 1;
        if let Some(finder) = &mut self.finder {
            let advice = "give the right size with --trace-tokens-per-id";
            finder.add(&record, number).map_err(|error| anyhow!("{error}; {advice}"))?;
        }
        match (record.hash_ids, record.requests) {
            (Some(ids), None) => self.requests.push(ids),
            (None, Some(inner)) => {
                for record in inner {
                    self.add_requests(record)?;
                }
            }
            (None, None) => bail!("request {number} is missing field `hash_ids`"),
            (Some(_), Some(_)) => bail!("request {number} has both `hash_ids` and `requests`"),
        }
        Ok(())
    }
}

/// Numbers the blocks from 0 in the order of their first use, so that no id is in two scopes.
fn renumber(requests: &mut [Vec<u64>], local_sessions: &[Range<usize>]) {
    let mut count = 0;
    let mut number = |requests: &mut [Vec<u64>], scope: &mut HashMap<u64, u64>| {
        for id in requests.iter_mut().flatten() {
            *id = *scope.entry(*id).or_insert(count);
            if *id == count {
                count += 1;
            }
        }
    };
    let mut global = HashMap::new();
    let mut done = 0;
    for session in local_sessions {
        number(&mut requests[done..session.start], &mut global);
        number(&mut requests[session.clone()], &mut HashMap::new());
        done = session.end;
    }
    number(&mut requests[done..], &mut global);
}
