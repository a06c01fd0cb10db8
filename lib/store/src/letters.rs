//! Open dead letters, by group and time.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use bytes::Bytes;
use hookmill_proto::{AppId, ConnectorError, Millis, Reason, Receipt};
use prost::Message;

use crate::backend::KeyRange;
use crate::part::{Part, Series};
use crate::receipts::bucket_of;
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Changes, Result, Scope, Stamp, Store, StoreError, decode};

/// Letters with one cause. The message is not part of it, since that holds the sender's values.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub connector: String,
    #[prost(enumeration = "Reason", tag = "2")]
    pub reason: i32,
    #[prost(string, tag = "3")]
    pub field: String,
}

impl Group {
    pub fn of(connector: &str, error: &ConnectorError) -> Self {
        Self { connector: connector.to_owned(), reason: error.reason, field: error.field.clone() }
    }

    pub fn id(&self, app: AppId) -> GroupId {
        let hash = blake3::Hasher::new().update(&app.to_be_bytes()).update(&self.encode_to_vec()).finalize();
        GroupId(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupId([u8; 6]);

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl FromStr for GroupId {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        hex::FromHex::from_hex(text)
            .map(Self)
            .map_err(|_| "a group is 12 hex digits, as `dead-letters groups` prints it")
    }
}

/// A receipt, then `-` and the item if only that died. Ids sort by time of receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LetterId {
    pub receipt: Receipt,
    pub item: Option<u32>,
}

impl LetterId {
    fn key(self) -> Vec<u8> {
        self.receipt.as_bytes().iter().copied().chain(self.item.into_iter().flat_map(u32::to_be_bytes)).collect()
    }

    pub(crate) fn from_key(key: &[u8]) -> Option<Self> {
        let (receipt, item) = key.split_first_chunk::<20>()?;
        Some(Self { receipt: Receipt::from_bytes(receipt)?, item: item.try_into().ok().map(u32::from_be_bytes) })
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.receipt.fmt(formatter)?;
        self.item.map_or(Ok(()), |item| write!(formatter, "-{item}"))
    }
}

impl FromStr for LetterId {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (receipt, item) = text.split_once('-').map_or((text, None), |(receipt, item)| (receipt, Some(item)));
        let item = item.map(str::parse).transpose().map_err(|_| "the item after `-` is a number")?;
        Ok(Self { receipt: receipt.parse()?, item })
    }
}

/// What a list shows of a letter, and what a replay needs beside the body.
#[derive(Clone, PartialEq, Message)]
pub struct Letter {
    #[prost(string, tag = "1")]
    pub message: String,
    /// At least 1, so that an open letter's row is never empty.
    #[prost(uint32, tag = "2")]
    pub attempts: u32,
    #[prost(uint32, tag = "3")]
    pub item_count: u32,
}

impl Changes {
    /// None closes the letter. That leaves an empty row, which a late copy of an earlier outcome cannot beat.
    pub fn set_letter(&mut self, scope: Scope, group: GroupId, id: LetterId, letter: Option<&Letter>, stamp: Stamp) {
        let bucket = bucket_of(scope, Series::Letters(group), id.receipt, self.shards);
        let value = letter.map_or_else(Bytes::new, |letter| letter.encode_to_vec().into());
        self.put(Table::Letters, Part::Bucket(bucket), &id.key(), value, stamp);
        self.list(bucket, id.receipt.received_at());
    }
}

pub struct LetterScan(TimelineScan);

impl LetterScan {
    /// The next open letters, newest first, perhaps none yet; None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<(LetterId, Letter)>>> {
        let Some(rows) = self.0.round().await? else { return Ok(None) };
        // Closed letters are only passed over, so they need no short pages.
        self.0.keep_pages_short(rows.iter().any(|row| !row.value.is_empty()));
        let open = rows.into_iter().filter(|row| !row.value.is_empty()).map(|row| {
            let id = LetterId::from_key(&row.key).ok_or(StoreError::Corrupt("a dead letter's key"))?;
            Ok((id, decode("a dead letter", row.value)?))
        });
        open.collect::<Result<_>>().map(Some)
    }
}

impl Store {
    /// Whether each letter has its row in its group.
    pub async fn are_listed(&self, letters: &[(Scope, GroupId, LetterId)]) -> Result<Vec<bool>> {
        let part = |scope, group, id: LetterId| {
            Part::Bucket(bucket_of(scope, Series::Letters(group), id.receipt, self.layout.shards))
        };
        let keys: Vec<_> = letters.iter().map(|(scope, group, id)| (part(*scope, *group, *id), id.key())).collect();
        Ok(self
            .rows(Table::Letters, keys.iter().map(|(part, key)| (*part, &key[..])))
            .await?
            .iter()
            .map(Option::is_some)
            .collect())
    }

    /// A group's letters that were received within `times`, and that sort before `before`.
    pub fn scan_letters(
        &self,
        scope: Scope,
        group: GroupId,
        mut times: Range<Millis>,
        before: Option<LetterId>,
        wanted: usize,
    ) -> LetterScan {
        let mut keys =
            KeyRange::new(Receipt::first_at(times.start).as_bytes(), Receipt::first_at(times.end).as_bytes());
        if let Some(before) = before {
            keys = keys.past(&before.key(), true);
            times.end = times.end.min(before.receipt.received_at());
        }
        LetterScan(TimelineScan::new(self, scope, Series::Letters(group), times, keys, true, wanted))
    }
}
