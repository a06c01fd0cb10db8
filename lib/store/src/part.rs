//! The names of partitions. They are part of the stored format.

use std::fmt;

use hookmill_proto::{AppId, EntityHash, Identity, Millis};

use crate::letters::GroupId;
use crate::table::Table;

/// One channel of one app, between two deletions of its data. Every row but the catalog's belongs to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    app: AppId,
    channel: [u8; Self::MAX_CHANNEL_BYTES],
    generation: Millis,
}

impl Scope {
    pub const MAX_CHANNEL_BYTES: usize = 16;

    /// `channel` is a valid channel name, or empty for the default one.
    pub fn new(app: AppId, channel: &str, generation: Millis) -> Self {
        let channel = std::array::from_fn(|at| channel.as_bytes().get(at).copied().unwrap_or(0));
        Self { app, channel, generation }
    }

    pub fn app(&self) -> AppId {
        self.app
    }

    pub fn channel(&self) -> &str {
        str::from_utf8(&self.channel).unwrap_or_default().trim_end_matches('\0')
    }

    pub fn generation(&self) -> Millis {
        self.generation
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.app, self.channel(), self.generation)
    }
}

/// Rows that are kept in order of time, in buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Events,
    /// Bodies share the receipts' buckets.
    Receipts,
    Letters(GroupId),
    Hours,
}

impl Series {
    pub fn table(self) -> Table {
        match self {
            Self::Events => Table::Events,
            Self::Receipts => Table::Receipts,
            Self::Letters(_) => Table::Letters,
            Self::Hours => Table::Tallies,
        }
    }

    pub fn bucket_of(self, time: Millis) -> i64 {
        time.div_euclid(match self {
            Self::Events => 60_000,
            // Narrow, because in an incident every delivery's body lands here.
            Self::Receipts | Self::Letters(_) => 10_000,
            Self::Hours => 3_600_000,
        })
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Events => formatter.write_str("e"),
            Self::Receipts => formatter.write_str("r"),
            Self::Letters(group) => write!(formatter, "l{group}"),
            Self::Hours => formatter.write_str("h"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub scope: Scope,
    pub series: Series,
    pub number: i64,
    pub shard: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Named(&'static str),
    Bucket(Bucket),
    /// The list of a series' eras that hold anything.
    Eras(Scope, Series),
    /// The list of one era's buckets that hold anything.
    Era(Scope, Series, i64),
    /// The list of years that hold events.
    Years(Scope),
    Entity(Scope, i64, EntityHash),
    Claim(Scope, Identity),
    Totals(Scope),
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => formatter.write_str(name),
            Self::Bucket(Bucket { scope, series, number, shard }) => {
                write!(formatter, "{scope}/{series}/{number}/{shard}")
            }
            Self::Eras(scope, series) => write!(formatter, "{scope}/{series}"),
            Self::Era(scope, series, era) => write!(formatter, "{scope}/{series}/{era}"),
            Self::Years(scope) => write!(formatter, "{scope}/y"),
            Self::Entity(scope, year, entity) => write!(formatter, "{scope}/{year}/{}", hex::encode(entity.0)),
            Self::Claim(scope, identity) => write!(formatter, "{scope}/{}", hex::encode(identity.0)),
            Self::Totals(scope) => write!(formatter, "{scope}/t"),
        }
    }
}

/// A number as a key that sorts as the number does.
pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// The number that `key` starts with.
pub fn from_sortable(key: &[u8]) -> i64 {
    key.first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}
