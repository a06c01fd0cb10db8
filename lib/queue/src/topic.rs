//! The topics and the groups that read them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Topic {
    Deliveries,
    Events,
    Outcomes,
    DeadLetters,
    /// The catalog's log. It has one partition, is read by no group, and is never trimmed.
    Catalog,
}

/// The allowance in each record for headers and framing.
const ROOM: usize = 1 << 20;

pub type Partition = (Topic, u16);

impl Topic {
    pub const ALL: [Self; 5] = [Self::Deliveries, Self::Events, Self::Outcomes, Self::DeadLetters, Self::Catalog];
    /// The topics that the groups read.
    pub const PIPELINE: [Self; 4] = [Self::Deliveries, Self::Events, Self::Outcomes, Self::DeadLetters];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deliveries => "deliveries",
            Self::Events => "events",
            Self::Outcomes => "outcomes",
            Self::DeadLetters => "dead-letters",
            Self::Catalog => "catalog",
        }
    }

    pub fn partition_name(self, partition: u16) -> String {
        format!("{}/{partition}", self.name())
    }

    /// Returns this topic's partition count, given the count of the pipeline's topics.
    pub(crate) fn partitions(self, partitions: u16) -> u16 {
        if self == Self::Catalog { 1 } else { partitions }
    }

    /// The inverse of `max_record_bytes`.
    pub(crate) fn max_body_bytes(self, max_record_bytes: usize) -> usize {
        match self {
            Self::Deliveries => max_record_bytes.saturating_sub(ROOM),
            Self::Events | Self::Outcomes | Self::DeadLetters => {
                hookmill_proto::max_body_bytes(max_record_bytes.saturating_sub(ROOM))
            }
            Self::Catalog => usize::MAX,
        }
    }

    /// The largest record when bodies take up to `max_body_bytes`, with room for headers and framing.
    pub fn max_record_bytes(self, max_body_bytes: usize) -> usize {
        match self {
            Self::Deliveries => max_body_bytes + ROOM,
            Self::Events | Self::Outcomes | Self::DeadLetters => {
                hookmill_proto::max_derived_bytes(max_body_bytes) + ROOM
            }
            // Hosted brokers often allow no more than 8 MB.
            Self::Catalog => 8_000_000,
        }
    }
}

/// The consumer group of one stage. Each topic of the pipeline is read by exactly one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Converter,
    Sink,
}

impl Group {
    /// In the order that a delivery passes them.
    pub const ALL: [Self; 2] = [Self::Converter, Self::Sink];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Converter => "converter",
            Self::Sink => "sink",
        }
    }

    pub fn topics(self) -> &'static [Topic] {
        match self {
            Self::Converter => &[Topic::Deliveries],
            Self::Sink => &[Topic::Events, Topic::Outcomes, Topic::DeadLetters],
        }
    }
}
