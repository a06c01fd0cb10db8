//! Which copy or write of an event wins.
//!
//! Every write to one id passes through the same partition of the events topic, so their offsets order them.
//!
//! 1. The last replacement or deletion wins.
//! 2. Where there is none, the last amendment wins, which is what a reconvert writes.
//! 3. Otherwise the first insertion wins. So a retry neither changes an event nor revives a deleted one.
//!
//! An id's [`Claim`] remembers the winner so far. [`resolve`] compares positions only, so it ends with the same winner
//! in whatever order it meets the writes, and however often.

use hookmill_proto::{Change, Millis};

use crate::{FormerId, Receipt, Retention, RowKey};

/// An insertion, replacement or deletion, without the event's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub change: Change,
    pub is_amendment: bool,
    /// Its offset on the events topic.
    pub position: i64,
    /// The row key at which the event is stored, or None for a deletion.
    pub row_key: Option<RowKey>,
    /// The delivery that it came from, if any.
    pub receipt: Option<Receipt>,
    /// The time from which retention counts: the time of receipt, or of the replay that produced the event.
    pub received_at: Millis,
}

impl Write {
    fn rank(&self) -> u8 {
        match self.change {
            _ if self.is_amendment => 1,
            Change::Insert => 0,
            Change::Replace | Change::Delete => 2,
        }
    }

    fn beats(&self, other: &Self) -> bool {
        match (self.rank(), other.rank()) {
            (0, 0) => self.position < other.position,
            (own, others) => (own, self.position) > (others, other.position),
        }
    }

    /// Whether a reconvert deleted the event because its delivery no longer produces this id. Unlike other deletions, a
    /// retraction leaves the id free for a later insertion.
    pub fn is_retraction(&self) -> bool {
        self.is_amendment && self.change == Change::Delete
    }

    /// Whether a client replaced or deleted the event explicitly, as opposed to an insertion or a reconvert.
    pub fn is_by_hand(&self) -> bool {
        self.rank() == 2
    }
}

/// What the store remembers of an event id: which write has won, and which came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub winner: Write,
    /// The earliest write. Any other delivery with this id is a duplicate.
    pub first: Write,
    /// The row key that the event had before the winner moved or deleted it.
    pub vacated: Option<RowKey>,
    /// The id under which format 1 had already stored this event, if any. Lookups are redirected to that id.
    pub former_id: Option<FormerId>,
}

impl Claim {
    pub fn new(write: Write) -> Self {
        Self { winner: write, first: write, vacated: None, former_id: None }
    }

    /// Makes the claim for an insertion whose event is already stored under `former_id`.
    pub fn standing_for(former_id: FormerId, write: Write) -> Self {
        Self { former_id: Some(former_id), ..Self::new(Write { row_key: None, ..write }) }
    }

    /// Whether something else had written this id before the delivery with that receipt did.
    pub fn was_taken_before(&self, receipt: Receipt) -> bool {
        match self.first.receipt {
            Some(first) => first != receipt,
            // The Event API has no receipts, and format 1 recorded none.
            None => self.first.received_at < receipt.received_at(),
        }
    }
}

/// What a store has to do about a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolution {
    pub claim: Claim,
    /// Whether the write is the winner, for the first time or again, so that its event must be stored at its row key.
    pub wins: bool,
    /// A row key from which an outdated version of this event must be removed.
    pub clear: Option<RowKey>,
}

/// Decides whether `write` wins against the id's `current` claim, and what the claim becomes.
pub fn resolve(current: Option<Claim>, write: Write, retention: Retention) -> Resolution {
    let wins = |claim: Claim| Resolution { claim, wins: true, clear: claim.vacated };
    let Some(current) = current else { return wins(Claim::new(write)) };
    let is_later = write.position > current.winner.position;
    let vacated = current.winner.row_key.filter(|row_key| Some(*row_key) != write.row_key);
    let first = if write.position < current.first.position { write } else { current.first };

    if is_later && current.winner.received_at < retention.kept_since(write.received_at) {
        // The event had expired when this write came, so the id starts afresh.
        wins(Claim { vacated, ..Claim::new(write) })
    } else if is_later && current.winner.is_retraction() && write.change == Change::Insert {
        // Ranking it as an amendment makes it beat the insertions from before the retraction, if those are read again.
        wins(Claim::new(Write { is_amendment: true, ..write }))
    } else if current.former_id.is_some() && write.change == Change::Insert {
        Resolution { claim: current, wins: false, clear: None }
    } else if write.position == current.winner.position {
        // The winner is being read again, as after a crash that may have lost some of its rows.
        wins(current)
    } else if write.beats(&current.winner) {
        wins(Claim { winner: write, first, vacated, former_id: None })
    } else {
        // An earlier write may once have been the winner, and have left its event behind.
        let clear = write.row_key.filter(|row_key| !is_later && Some(*row_key) != current.winner.row_key);
        Resolution { claim: Claim { first, ..current }, wins: false, clear }
    }
}
