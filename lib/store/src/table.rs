//! The tables. All have one shape: a partition's name, a sorted key, and a value.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Table {
    /// Pieces of values too large for one row.
    Chunks,
    /// The layout, recent refusals, and format 1's apps, keys and filters.
    Catalog,
    /// A copy of the catalog's log, so that a backup of the store is whole.
    Mirror,
    /// Which partitions to delete from, once a period of time has expired.
    Expiry,
    /// Which partitions of the other tables hold anything.
    Buckets,
    /// An event's JSON by time; empty once it is deleted.
    Events,
    /// The row keys of an entity's events.
    Entities,
    /// What became of each delivery.
    Receipts,
    /// The deliveries that have had a dead letter.
    Bodies,
    /// Dead letters by group and time; empty once closed.
    Letters,
    /// Counts of events and dead letters.
    Tallies,
    /// Which write of an id has won, for the ids that do not encode their event's row key.
    Claims,
    /// The history of what operators did, their jobs and drafts, and when keys were last used.
    Admin,
    /// The changes to events, in the order of the topic.
    Journal,
}

impl Table {
    pub const ALL: [Self; 14] = [
        Self::Chunks,
        Self::Catalog,
        Self::Mirror,
        Self::Expiry,
        Self::Buckets,
        Self::Events,
        Self::Entities,
        Self::Receipts,
        Self::Bodies,
        Self::Letters,
        Self::Tallies,
        Self::Claims,
        Self::Admin,
        Self::Journal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chunks => "chunks",
            Self::Catalog => "catalog",
            Self::Mirror => "mirror",
            Self::Expiry => "expiry",
            Self::Buckets => "buckets",
            Self::Events => "events",
            Self::Entities => "entities",
            Self::Receipts => "receipts",
            Self::Bodies => "bodies",
            Self::Letters => "letters",
            Self::Tallies => "tallies",
            Self::Claims => "claims",
            Self::Admin => "admin",
            Self::Journal => "journal",
        }
    }

    /// Whether the CQL `value` column is text rather than a blob, so that it is readable from cqlsh or Spark.
    pub fn holds_text(self) -> bool {
        matches!(self, Self::Catalog | Self::Events)
    }

    /// Whether new rows mostly come after the others of their partition, so that the embedded store can compress them
    /// together without having to rewrite them.
    pub fn is_written_in_key_order(self) -> bool {
        matches!(self, Self::Events | Self::Receipts | Self::Journal | Self::Expiry)
    }

    pub fn holds_long_values(self) -> bool {
        matches!(self, Self::Chunks | Self::Events | Self::Bodies | Self::Mirror | Self::Expiry | Self::Journal)
    }

    /// Whether its rows have a `note` beside their value.
    pub fn has_notes(self) -> bool {
        self == Self::Events
    }

    /// Whether retention deletes its partitions by the million. Such tables can drop tombstones early, since reads
    /// filter out expired data anyway.
    pub fn loses_whole_partitions(self) -> bool {
        matches!(self, Self::Events | Self::Entities | Self::Claims | Self::Expiry | Self::Journal)
    }
}
