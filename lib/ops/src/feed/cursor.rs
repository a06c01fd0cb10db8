//! A reader's position in the feed, and its encoding as text for the reader to keep.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hookmill_model::{EventId, RowKey, Scope};
use prost::Message;

const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, PartialEq, Message)]
pub struct FeedCursor {
    /// A hash of the namespace, the app and the channel. It outlives a deletion of their data.
    #[prost(fixed32, tag = "1")]
    feed: u32,
    /// The next offset to read in each partition of the events topic.
    #[prost(int64, repeated, tag = "2")]
    pub(super) offsets: Vec<i64>,
    /// Whether the reader is still among the events that predate the journal, where `row_key` is its position.
    #[prost(bool, tag = "3")]
    pub(super) is_before_journal: bool,
    #[prost(bytes = "vec", tag = "4")]
    row_key: Vec<u8>,
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    std::array::from_fn(|at| blake3::hash(bytes).as_bytes()[at])
}

impl FeedCursor {
    pub(super) fn start(namespace: u32, scope: Scope, partitions: u16) -> Self {
        let feed = u32::from_le_bytes(checksum(format!("{namespace}/{}/{}", scope.app(), scope.channel()).as_bytes()));
        Self { feed, offsets: vec![0; partitions.into()], ..Self::default() }
    }

    /// Parses a cursor, which must belong to the same feed as this one. The error text follows the words "the cursor".
    pub(super) fn read_like(&self, text: &str) -> Result<Self, &'static str> {
        let bytes = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let intact = bytes.split_last_chunk().filter(|(content, sum)| checksum(content) == **sum);
        let cursor = intact
            .and_then(|(content, _)| Self::decode(content).ok())
            .ok_or("is none that a feed gave, or is cut off")?;
        let fits = cursor.feed == self.feed
            && cursor.offsets.len() == self.offsets.len()
            && cursor.offsets.iter().all(|offset| (0..1 << 60).contains(offset));
        if fits { Ok(cursor) } else { Err("belongs to another app, channel or namespace") }
    }

    pub(super) fn row_key(&self) -> Option<RowKey> {
        RowKey::from_bytes(&self.row_key)
    }

    pub(super) fn set_row_key(&mut self, row_key: Option<RowKey>) {
        self.row_key = row_key.map(|row_key| row_key.as_bytes().to_vec()).unwrap_or_default();
    }

    /// Whether the cursor is past that event's write. `position` is the write's offset, or None if it has no journal
    /// entry.
    pub fn has_passed(&self, id: &EventId, row_key: RowKey, position: Option<i64>) -> bool {
        match position {
            Some(position) => position < self.offsets[usize::from(id.partition(self.offsets.len() as u16))],
            None => !self.is_before_journal || self.row_key().is_some_and(|reached| row_key <= reached),
        }
    }
}

impl fmt::Display for FeedCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = self.encode_to_vec();
        formatter.write_str(&URL_SAFE_NO_PAD.encode([&content[..], &checksum(&content)].concat()))
    }
}
