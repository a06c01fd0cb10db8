//! The tables. All have one shape: a partition's name, a sorted key, and a value.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Table {
    /// Pieces of values too large for one row.
    Chunks,
    /// Apps, keys, channels, filters and the layout.
    Catalog,
    /// Which partitions of the other tables hold anything.
    Buckets,
    /// An event's JSON by time; empty once it is deleted.
    Events,
    /// The places of an entity's events.
    Entities,
    /// What became of each delivery.
    Receipts,
    /// The deliveries that have had a dead letter.
    Bodies,
    /// Dead letters by group and time; empty once closed.
    Letters,
    /// Counts of events and dead letters.
    Tallies,
    /// Where an event is, when its id does not say.
    Claims,
}

impl Table {
    pub const ALL: [Self; 10] = [
        Self::Chunks,
        Self::Catalog,
        Self::Buckets,
        Self::Events,
        Self::Entities,
        Self::Receipts,
        Self::Bodies,
        Self::Letters,
        Self::Tallies,
        Self::Claims,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chunks => "chunks",
            Self::Catalog => "catalog",
            Self::Buckets => "buckets",
            Self::Events => "events",
            Self::Entities => "entities",
            Self::Receipts => "receipts",
            Self::Bodies => "bodies",
            Self::Letters => "letters",
            Self::Tallies => "tallies",
            Self::Claims => "claims",
        }
    }

    /// Text can be read from cqlsh or Spark.
    pub fn holds_text(self) -> bool {
        matches!(self, Self::Catalog | Self::Events)
    }

    pub fn holds_long_values(self) -> bool {
        matches!(self, Self::Chunks | Self::Events | Self::Bodies)
    }

    /// Within one write, a phase lands whole before the next begins.
    ///
    /// Chunks come before the row that points to them. A claim comes last, since it is the only record of the rows
    /// that a change of place still has to blank.
    pub fn phase(self) -> u8 {
        match self {
            Self::Chunks => 0,
            Self::Claims => 2,
            _ => 1,
        }
    }
}
