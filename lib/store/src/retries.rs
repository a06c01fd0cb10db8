//! Changes that could not be delivered to a destination, kept for retry so that they do not block later ones. Each
//! destination has at most one for each event.

use bytes::Bytes;
use hookmill_model::{EventId, Identity, Millis, Scope};
use prost::Message;

use crate::backend::{Change, KeyRange, Phase};
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, decode};

/// A row's write timestamp comes from its change's offset and then its attempts, so no clock decides between two
/// forwarders. Each offset has this many timestamps.
const STAMPS_PER_OFFSET: i64 = 4096;

#[derive(Clone, PartialEq, Message)]
pub struct Retry {
    #[prost(string, tag = "1")]
    pub event_id: String,
    /// The change's offset on the events topic, or -1 for an event that is not in the journal.
    #[prost(sint64, tag = "2")]
    pub offset: i64,
    #[prost(string, tag = "3")]
    pub webhook_id: String,
    /// The change as the feed gives it. It is emptied when the retries are given up, since the dead letter then has it.
    #[prost(bytes = "bytes", tag = "4")]
    pub change: Bytes,
    /// The output of the destination's filter for this change, if the destination has a filter.
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub reshaped: Option<Bytes>,
    #[prost(uint32, tag = "6")]
    pub attempts: u32,
    /// The receipt that the dead letter gets if the retries are given up. Its time is that of the first failure.
    #[prost(bytes = "bytes", tag = "7")]
    pub receipt: Bytes,
    #[prost(int64, tag = "8")]
    pub due_at: Millis,
    #[prost(string, tag = "9")]
    pub last_failure: String,
}

impl Retry {
    pub fn key(&self) -> Identity {
        EventId::from(self.event_id.clone()).claim_key()
    }

    pub fn is_given_up(&self) -> bool {
        self.change.is_empty()
    }

    fn stamp(&self, step: i64) -> Stamp {
        Stamp((self.offset + 1) * STAMPS_PER_OFFSET + step)
    }
}

fn row_key(destination: u64, event: Identity) -> Vec<u8> {
    [&destination.to_be_bytes()[..], &event.0].concat()
}

impl Store {
    pub async fn put_retry(&self, scope: Scope, destination: u64, retry: &Retry) -> Result<()> {
        let step = if retry.is_given_up() {
            STAMPS_PER_OFFSET - 2
        } else {
            i64::from(retry.attempts).min(STAMPS_PER_OFFSET - 3)
        };
        let (mut changes, key, stamp) = (self.changes(), row_key(destination, retry.key()), retry.stamp(step));
        if retry.is_given_up() || retry.encoded_len() > crate::large::CHUNK_BYTES {
            changes.remove_chunks(Table::Admin, Part::Retries(scope), &key, stamp.previous());
        }
        changes.put(Table::Admin, Part::Retries(scope), &key, retry.encode_to_vec().into(), stamp);
        self.apply(changes).await
    }

    /// Removes a retry, or the stored retry of an earlier change to the same event.
    pub async fn remove_retry(&self, scope: Scope, destination: u64, retry: &Retry) -> Result<()> {
        let (mut changes, key, stamp) =
            (self.changes(), row_key(destination, retry.key()), retry.stamp(STAMPS_PER_OFFSET - 1));
        changes.remove(Table::Admin, Part::Retries(scope), &key, stamp);
        changes.remove_chunks(Table::Admin, Part::Retries(scope), &key, stamp);
        self.apply(changes).await
    }

    pub async fn retry(&self, scope: Scope, destination: u64, event: Identity) -> Result<Option<Retry>> {
        match self.rows(Table::Admin, [(Part::Retries(scope), &row_key(destination, event)[..])]).await?.pop().flatten()
        {
            Some(row) => decode("a retry", self.whole(Table::Admin, Part::Retries(scope), row).await?).map(Some),
            None => Ok(None),
        }
    }

    /// Maps each of a destination's retries that has not been given up through `keep`, and collects the results.
    pub async fn retries<T>(
        &self,
        scope: Scope,
        destination: u64,
        mut keep: impl FnMut(Retry) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut scan, mut kept) = (
            self.scan_partition(
                Table::Admin,
                Part::Retries(scope),
                KeyRange::starting_with(&destination.to_be_bytes()),
            ),
            Vec::new(),
        );
        while let Some(rows) = scan.round().await? {
            for row in rows {
                let retry: Retry = decode("a retry", self.whole(Table::Admin, Part::Retries(scope), row).await?)?;
                kept.extend((!retry.is_given_up()).then(|| keep(retry)).flatten());
            }
        }
        Ok(kept)
    }

    /// Removes all retries of a deleted destination. The deletion is final, so its id must not be used again.
    pub async fn remove_retries(&self, scope: Scope, destination: u64) -> Result<()> {
        let (mut changes, prefix) = (self.changes(), destination.to_be_bytes());
        for (table, keys) in [
            (Table::Admin, KeyRange::starting_with(&prefix)),
            (Table::Chunks, KeyRange::of_chunks(Table::Admin, &prefix)),
        ] {
            changes.push(Phase::Main, table, Part::Retries(scope), Change::RemoveRange(keys, Stamp::FINAL));
        }
        self.apply(changes).await
    }
}
