//! Workloads: the block ids of each request, read from a trace or generated.

mod id_size;
mod records;
#[cfg(test)]
mod tests;

pub use id_size::{IdSize, MOST_TOKENS};

use crate::input;
use anyhow::{Context, Result, anyhow, bail, ensure};
use id_size::{Evidence, USUAL_TOKENS};
use records::{Record, Records};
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
    let read = || match path == Path::new("-") {
        true => parse(io::stdin().lock(), limit, id_size),
        false => parse(File::open(path)?, limit, id_size),
    };
    read().with_context(|| format!("trace {}", path.display()))
}

pub fn parse(file: impl Read, limit: usize, id_size: Option<IdSize>) -> Result<Trace> {
    let mut records = Records::new(BufReader::new(input::decode(file)));
    let mut reading = Reading {
        requests: Vec::new(),
        limit,
        evidence: id_size.is_none().then(Evidence::new),
        local_sessions: Vec::new(),
        records: 0,
        lacks_scope: false,
    };
    while reading.requests.len() < limit {
        let Some(record) = records.next()? else { break };
        reading.add_record(record).with_context(|| format!("line {}", records.line))?;
    }
    let Reading { mut requests, evidence, local_sessions, records, .. } = reading;
    ensure!(requests.iter().any(|ids| !ids.is_empty()), "it has no request with a block in it");
    if records > 1 && !local_sessions.is_empty() {
        renumber(&mut requests, &local_sessions);
    }
    let id_size = id_size.or(evidence.map(Evidence::conclude)).expect("one of the two is there");
    Ok(Trace { requests, id_size })
}

/// A trace, as far as it has been read.
struct Reading {
    requests: Vec<Vec<u64>>,
    limit: usize,
    evidence: Option<Evidence>,
    /// The requests of each session whose ids mean nothing outside it.
    local_sessions: Vec<Range<usize>>,
    records: usize,
    /// Whether a session did not say if its ids are its own.
    lacks_scope: bool,
}

impl Reading {
    fn add_record(&mut self, mut record: Record) -> Result<()> {
        self.records += 1;
        let is_session = record.hash_ids.is_none() && record.requests.is_some();
        let scope = record.hash_id_scope.take().filter(|_| is_session);
        self.lacks_scope |= is_session && scope.is_none();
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
        if let Some(evidence) = &mut self.evidence {
            let way_out = "give the right size with --trace-tokens-per-id";
            evidence.add(&record, number).map_err(|error| anyhow!("{error}; {way_out}"))?;
        }
        match (record.hash_ids, record.requests) {
            (Some(ids), None) => self.requests.push(ids),
            (None, Some(inner)) => inner.into_iter().try_for_each(|one| self.add_requests(one))?,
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
            *id = *scope.entry(*id).or_insert_with(|| {
                count += 1;
                count - 1
            });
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

/// Made-up conversations: all share a system prompt, and each turn resends the history.
pub fn generate(requests: usize, id_size: Option<IdSize>) -> Trace {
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
    Trace {
        requests: (0..requests).map(|_| next_turn()).collect(),
        id_size: id_size.unwrap_or_else(|| IdSize::known(USUAL_TOKENS, "as generated")),
    }
}
