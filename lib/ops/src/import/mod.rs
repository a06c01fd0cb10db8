//! Importing PredictionIO's JSON Lines.

mod lines;
mod occurrences;

use hookmill_clock::now;
use hookmill_model::json::{self, Object};
use hookmill_model::{Envelope, EventId, Scope, ValidEvent};
use hookmill_proto::{ConnectorError, Via};
use hookmill_queue::{Group, Outgoing, PublishMode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use self::lines::Lines;
use self::occurrences::Occurrences;
use crate::submit::accept_as;
use crate::{Accepted, InputFile, InputFiles, Ops, OpsError, Result, blocking};

const CHUNK_LINES: usize = 8192;
const CHUNK_BYTES: usize = 4 << 20;
/// An import waits while the sinks have more than this to do, so that live webhooks wait little behind it.
const MAX_SINK_BACKLOG: u64 = 24_576;

const MAX_NAMED_LINES: usize = 10_000;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BadLine {
    pub file: String,
    pub line: u64,
    pub problem: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    pub imported: u64,
    /// How many lines were left out.
    pub bad: u64,
    /// The first 10,000 of them.
    pub bad_lines: Vec<BadLine>,
}

#[derive(Default)]
struct Chunk {
    records: Vec<Outgoing>,
    bad: Vec<BadLine>,
    bytes: usize,
}

enum LineError {
    Bad(ConnectorError),
    Failed(OpsError),
}

impl From<ConnectorError> for LineError {
    fn from(error: ConnectorError) -> Self {
        Self::Bad(error)
    }
}

impl Ops {
    /// Imports files, which may be compressed with gzip. Returns once the events can be read.
    pub async fn import(&self, scope: Scope, files: InputFiles, max_line_bytes: usize) -> Result<Imported> {
        let ((sender, mut chunks), partitions) = (mpsc::channel(1), self.queue.partitions());
        let revision = self.snapshot().revision;
        let read = blocking(move || read(files, scope, revision, partitions, max_line_bytes, &sender));
        let publish = async move {
            let mut done = Imported::default();
            while let Some(Chunk { records, bad, .. }) = chunks.recv().await {
                self.pace_by_sink(MAX_SINK_BACKLOG).await?;
                (done.imported, done.bad) = (done.imported + records.len() as u64, done.bad + bad.len() as u64);
                done.bad_lines.extend(bad.into_iter().take(MAX_NAMED_LINES - done.bad_lines.len()));
                self.queue.publish(records, PublishMode::Bulk).await?;
            }
            self.drain(Group::Sink).await.map(|()| done)
        };
        let (read, published) = tokio::join!(read, publish);
        published.and_then(|done| read.map(|()| done))
    }
}

fn read(
    files: InputFiles,
    scope: Scope,
    revision: i64,
    partitions: u16,
    max_line_bytes: usize,
    chunks: &mpsc::Sender<Chunk>,
) -> Result<()> {
    let (mut occurrences, mut chunk) = (Occurrences::new()?, Chunk::default());
    for file in files.0 {
        let InputFile { name, content, .. } = file.map_err(|error| OpsError::Invalid(error.to_string()))?;
        let mut lines =
            Lines::of(content, max_line_bytes).map_err(|error| OpsError::Invalid(format!("{name}: {error}")))?;
        while let Some((line, text)) = lines.next() {
            let envelope = Envelope { app: scope.app(), channel: scope.channel(), received_at: now(), revision };
            let problem = match text.map(|text| (text, accept_line(text, envelope, &mut occurrences))) {
                Ok((_, Ok(accepted))) => {
                    let record = accepted.into_record(partitions);
                    chunk.bytes += record.payload.len();
                    chunk.records.push(record);
                    None
                }
                Ok((_, Err(LineError::Failed(error)))) => return Err(error),
                Ok((text, Err(LineError::Bad(error)))) => Some(explained(text, &error)),
                Err(problem) => Some(problem),
            };
            chunk.bad.extend(problem.map(|problem| BadLine { file: name.clone(), line, problem }));
            let is_full = chunk.records.len() + chunk.bad.len() >= CHUNK_LINES || chunk.bytes >= CHUNK_BYTES;
            if is_full && chunks.blocking_send(std::mem::take(&mut chunk)).is_err() {
                return Ok(());
            }
        }
    }
    // Sending fails only if the publisher has stopped, and it reports its own error.
    let _sent = chunks.blocking_send(chunk);
    Ok(())
}

fn explained(line: &[u8], error: &ConnectorError) -> String {
    match line {
        [b'[', ..] => "the line starts an array, expected one event a line: `jq -c '.[]'` gives that".into(),
        b"{" => "the event is spread over several lines, expected one event a line: `jq -c .` gives that".into(),
        _ if line.windows(3).any(|bytes| bytes == b"}\r{") => "the lines end in CR alone, expected LF or CRLF".into(),
        _ => error.message.replacen("the body", "the line", 1).replace(" at line 1 column", " at column"),
    }
}

/// A line without an `eventId` gets an id from its text and the number of identical lines before it. Identical lines
/// are thus separate events, yet a second import duplicates none, even if other lines were edited.
fn accept_line(
    line: &[u8],
    envelope: Envelope<'_>,
    occurrences: &mut Occurrences,
) -> std::result::Result<Accepted, LineError> {
    let text = json::text_of_export(line)?;
    let event = Object::parse(text)?;
    let creation_time = event.time("creationTime")?;
    let new_id = |valid: &ValidEvent<'_>| {
        let hash = blake3::hash(text.as_bytes());
        let earlier = occurrences.count(&hash).map_err(LineError::Failed)?;
        let identity: &[&[u8]] = &[b"import", hash.as_bytes(), &earlier.to_be_bytes()];
        Ok::<_, LineError>(if valid.has_own_time() {
            let (time, entity) = valid.time_and_entity(envelope);
            EventId::located(time, entity, identity)
        } else {
            EventId::opaque(identity)
        })
    };
    let mut accepted = accept_as(&event, envelope, &[], Via::Import, new_id)?;
    accepted.event.creation_time = creation_time.map_or(envelope.received_at, |time| time.millis());
    Ok(accepted)
}
