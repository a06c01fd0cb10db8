//! Prefetches a destination's feed, and turns its changes into requests.

use std::sync::Arc;
use std::time::Duration;

use hookmill_catalog::Destination;
use hookmill_ops::destinations::Reshaper;
use hookmill_ops::{Feed, FeedChange, Result};
use hookmill_proto::ConnectorError;
use hookmill_store::Retry;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

/// Pages are small, since a few of them stay in memory for each destination that is down.
const PAGE_CHANGES: usize = 512;
const PAGE_BYTES: usize = 512 << 10;
/// After this long without changes, the child process that runs the destination's filter is stopped.
const IDLE: Duration = Duration::from_secs(60);

pub enum Action {
    Send,
    /// The destination does not want this change. It still supersedes an earlier one that is waiting for a retry.
    Skip,
    GiveUp(ConnectorError),
}

pub struct Page {
    pub changes: Vec<(Retry, Action)>,
    /// The feed's cursor after these changes.
    pub cursor: String,
}

fn request_of(destination: &Destination, change: FeedChange) -> Retry {
    let identity = format!("{}/{}/{}/{}", destination.app, destination.channel, change.version, change.event_id);
    let webhook_id = format!("msg_{}", &blake3::hash(identity.as_bytes()).to_hex()[..32]);
    Retry { event_id: change.event_id, offset: change.offset, webhook_id, change: change.json, ..Retry::default() }
}

/// Sends the feed to `pages`, one page at a time, until the receiver is dropped.
pub async fn read(mut feed: Feed, destination: Arc<Destination>, pages: Sender<Page>) -> Result<()> {
    let mut reshaper = Reshaper::default();
    loop {
        let found = feed.next(PAGE_CHANGES, PAGE_BYTES, Instant::now() + IDLE).await?;
        if found.is_empty() {
            reshaper = Reshaper::default();
        }
        let is_wanted = |change: &FeedChange| {
            change.is_named_one_of(&destination.events)
                && destination.since.is_none_or(|since| change.stored_at >= since)
        };
        let planned = |change| {
            let action = if is_wanted(&change) { Action::Send } else { Action::Skip };
            (request_of(&destination, change), action)
        };
        let mut changes = Vec::from_iter(found.into_iter().map(planned));
        if let Some(filter) = &destination.filter {
            let wanted = Vec::from_iter(changes.iter_mut().filter(|(_, action)| matches!(action, Action::Send)));
            let bodies =
                reshaper.reshape(filter, wanted.iter().map(|(retry, _)| retry.change.clone()).collect()).await?;
            for ((retry, action), body) in wanted.into_iter().zip(bodies) {
                match body {
                    Ok(None) => *action = Action::Skip,
                    Ok(body) => retry.reshaped = body,
                    Err(error) => *action = Action::GiveUp(error),
                }
            }
        }
        if pages.send(Page { changes, cursor: feed.cursor().to_string() }).await.is_err() {
            return Ok(());
        }
    }
}
