//! The names of partitions. They are part of the stored format.

use std::fmt;

use data_encoding::HEXLOWER;
use hookmill_model::{EntityHash, GroupId, Identity, Millis, Receipt, RowKey, Scope};

use crate::stamp::ExpiryPeriod;
use crate::table::Table;

/// A kind of row that is kept in order of time, in partitions that each cover one time bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Events,
    /// The claims of timed ids.
    Claims,
    Expiry,
    /// Bodies share the receipts' buckets.
    Receipts,
    Letters(GroupId),
    /// The hourly tallies.
    Hours,
    /// What operators did.
    History,
    /// Requests that failed their signature.
    Refused,
}

impl Series {
    pub fn table(self) -> Table {
        match self {
            Self::Events => Table::Events,
            Self::Claims => Table::Claims,
            Self::Expiry => Table::Expiry,
            Self::Receipts => Table::Receipts,
            Self::Letters(_) => Table::Letters,
            Self::Hours => Table::Tallies,
            Self::History => Table::Admin,
            Self::Refused => Table::Bodies,
        }
    }

    pub fn bucket_of(self, time: Millis) -> i64 {
        time.div_euclid(match self {
            Self::Events | Self::Claims | Self::Refused => 60_000,
            Self::Expiry => ExpiryPeriod::MS,
            // These buckets are short, because during an incident every delivery's body lands in them.
            Self::Receipts | Self::Letters(_) => 10_000,
            Self::Hours => 3_600_000,
            Self::History => 24 * 3_600_000,
        })
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Events => formatter.write_str("e"),
            Self::Claims => formatter.write_str("c"),
            Self::Expiry => formatter.write_str("x"),
            Self::Receipts => formatter.write_str("r"),
            Self::Letters(group) => write!(formatter, "l{group}"),
            Self::Hours => formatter.write_str("h"),
            Self::History => formatter.write_str("a"),
            Self::Refused => formatter.write_str("f"),
        }
    }
}

/// The partition that holds one shard of one time bucket of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub scope: Scope,
    pub series: Series,
    pub number: i64,
    pub shard: u16,
}

impl Bucket {
    pub fn of_row_key(scope: Scope, series: Series, row_key: RowKey, shards: u16) -> Self {
        Self { scope, series, number: series.bucket_of(row_key.time()), shard: row_key.identity().slot(shards) }
    }

    pub fn of_receipt(scope: Scope, series: Series, receipt: Receipt, shards: u16) -> Self {
        Self { scope, series, number: series.bucket_of(receipt.received_at()), shard: receipt.partition() % shards }
    }
}

/// The key of a partition of a table. Its `Display` form is what the `part` column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Named(&'static str),
    Bucket(Bucket),
    /// The list of a series' bucket groups that hold data. A bucket group is a fixed range of bucket numbers.
    BucketGroups(Scope, Series),
    /// The list of one group's buckets that hold anything.
    BucketGroup(Scope, Series, i64),
    /// The list of years that hold events.
    Years(Scope),
    Entity(Scope, i64, EntityHash),
    Claim(Scope, Identity),
    Totals(Scope),
    /// The journal of one partition of the events topic, for one span of its offsets.
    Journal(Scope, u16, i64),
    /// How far each partition's journal reaches, and which spans it has.
    JournalIndex(Scope),
    /// The changes that could not be delivered to destinations.
    Retries(Scope),
}

impl Part {
    pub fn bucket(self) -> Option<Bucket> {
        if let Self::Bucket(bucket) = self { Some(bucket) } else { None }
    }

    fn scope(self) -> Option<Scope> {
        match self {
            Self::Named(_) => None,
            Self::Bucket(Bucket { scope, .. })
            | Self::BucketGroups(scope, _)
            | Self::BucketGroup(scope, ..)
            | Self::Years(scope)
            | Self::Entity(scope, ..)
            | Self::Claim(scope, _)
            | Self::Totals(scope)
            | Self::Journal(scope, ..)
            | Self::JournalIndex(scope)
            | Self::Retries(scope) => Some(scope),
        }
    }

    /// Returns the partition's scope if it holds events or points to them, and so belongs in the expiry index.
    pub fn expiring_scope(self) -> Option<Scope> {
        let expires = match self {
            Self::Bucket(Bucket { series, .. }) | Self::BucketGroups(_, series) | Self::BucketGroup(_, series, _) => {
                matches!(series, Series::Events | Series::Claims)
            }
            Self::Years(_) | Self::Entity(..) | Self::Claim(..) | Self::Journal(..) => true,
            Self::Named(_) | Self::Totals(_) | Self::JournalIndex(_) | Self::Retries(_) => false,
        };
        self.scope().filter(|_| expires)
    }

    /// The partition's name without the scope prefix.
    pub fn within_scope(self) -> impl fmt::Display {
        fmt::from_fn(move |formatter| match self {
            Self::Named(name) => formatter.write_str(name),
            Self::Bucket(Bucket { series, number, shard, .. }) => write!(formatter, "{series}/{number}/{shard}"),
            Self::BucketGroups(_, series) => write!(formatter, "{series}"),
            Self::BucketGroup(_, series, bucket_group) => write!(formatter, "{series}/{bucket_group}"),
            Self::Years(_) => formatter.write_str("y"),
            Self::Entity(_, year, entity) => write!(formatter, "{year}/{}", HEXLOWER.encode_display(&entity.0)),
            Self::Claim(_, identity) => write!(formatter, "{}", HEXLOWER.encode_display(&identity.0)),
            Self::Totals(_) => formatter.write_str("t"),
            Self::Journal(_, partition, span) => write!(formatter, "j/{partition}/{span}"),
            Self::JournalIndex(_) => formatter.write_str("j"),
            Self::Retries(_) => formatter.write_str("retries"),
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scope().map_or(Ok(()), |scope| write!(formatter, "{scope}/"))?;
        self.within_scope().fmt(formatter)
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

/// Parses the id's hash from the name of a partition that holds a single claim.
pub fn lone_claim_key(name: &str) -> Option<Identity> {
    HEXLOWER.decode(name.rsplit('/').next()?.as_bytes()).ok()?.try_into().ok().map(Identity)
}

/// The 365-day period of a time. The entity index is split by it, so that a busy entity's partition stays bounded.
pub fn year_of(time: Millis) -> i64 {
    time.div_euclid(365 * 24 * 3_600_000)
}

pub(crate) fn index_of(scope: Scope, row_key: RowKey) -> Part {
    Part::Entity(scope, year_of(row_key.time()), row_key.entity())
}
