//! Dead letters, their ids and their groups.

use std::fmt;
use std::str::FromStr;

use hookmill_proto::{ConnectorError, Reason};
use prost::Message;

use crate::{AppId, Receipt};

/// The cause that a group of dead letters shares. It leaves out the message, which quotes the sender's values.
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

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text)
            .map(Self)
            .map_err(|_| "a group is 12 hex digits, as `dead-letters groups` prints it")
    }
}

/// A dead letter's id: the receipt, then `-` and the item's position if only that item died. Ids sort by time of
/// receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LetterId {
    pub receipt: Receipt,
    pub item: Option<u32>,
}

impl LetterId {
    /// Bytes that sort as ids do.
    pub fn to_bytes(self) -> Vec<u8> {
        self.receipt.as_bytes().iter().copied().chain(self.item.into_iter().flat_map(u32::to_be_bytes)).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (receipt, item) = bytes.split_first_chunk::<20>()?;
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

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (receipt, item) = text.split_once('-').map_or((text, None), |(receipt, item)| (receipt, Some(item)));
        let item = item.map(str::parse).transpose().map_err(|_| "the item after `-` is a number")?;
        Ok(Self { receipt: receipt.parse()?, item })
    }
}

/// A dead letter's stored row: what a listing shows, and what a replay needs besides the body.
#[derive(Clone, PartialEq, Message)]
pub struct Letter {
    #[prost(string, tag = "1")]
    pub message: String,
    /// At least 1, so that an open letter's row is never empty.
    #[prost(uint32, tag = "2")]
    pub attempts: u32,
    #[prost(uint32, tag = "3")]
    pub item_count: u32,
    /// See `Dead::grouped_at`. It is 0 in format 1.
    #[prost(int64, tag = "4")]
    pub grouped_at: i64,
}
