//! Write timestamps. The higher one wins, so their choice decides which copy of a row stays.

use hookmill_proto::Millis;

/// Below any present time in microseconds, above any in milliseconds.
const PIVOT: i64 = 1_000_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub(crate) i64);

impl Stamp {
    /// The earliest copy wins, and any `latest` beats them all.
    pub fn first_copy(received_at: Millis) -> Self {
        Self(PIVOT - received_at)
    }

    pub fn latest(received_at: Millis) -> Self {
        Self(received_at * 1000)
    }

    /// For a row that follows from a topic's records up to `offset`.
    pub fn of_offset(offset: i64) -> Self {
        Self(offset + 1)
    }

    /// For a row that follows from the first `count` outcomes of a delivery.
    pub fn of_outcomes(count: usize) -> Self {
        Self(count as i64)
    }

    /// For what follows from the outcome at `position`, if this is the stamp of a history of `length` outcomes.
    pub fn of_outcome(self, position: usize, length: usize) -> Self {
        Self(self.0 - length as i64 + position as i64 + 1)
    }

    pub(crate) fn now() -> Self {
        Self::latest(hookmill_proto::now())
    }

    /// This stamp, or the least that beats `earlier`.
    pub fn after(self, earlier: Self) -> Self {
        self.max(Self(earlier.0 + 1))
    }

    /// The time that `first_copy` or `latest` was given.
    pub(crate) fn received_at(self) -> Millis {
        if self.is_first_copy() { PIVOT - self.0 } else { self.0 / 1000 }
    }

    pub(crate) fn is_first_copy(self) -> bool {
        self.0 <= PIVOT
    }
}
