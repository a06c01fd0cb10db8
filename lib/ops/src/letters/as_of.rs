//! Freezing a selection, so that an action affects only the letters that the operator was shown.

use std::fmt;
use std::str::FromStr;

use hookmill_model::Source;

use super::{OpenLetter, Selection};
use crate::{Ops, Result};

/// For each partition of the deliveries topic, the offset before which the store had counted every letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AsOf(Vec<i64>);

impl AsOf {
    pub(super) fn includes(&self, letter: &OpenLetter) -> bool {
        self.0
            .get(usize::from(letter.id.receipt.partition_among(self.0.len() as u16)))
            .is_some_and(|end| letter.grouped_at < *end)
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.0.iter().map(i64::to_string)).join("."))
    }
}

impl FromStr for AsOf {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        text.split('.').map(str::parse).collect::<std::result::Result<_, _>>().map(Self)
    }
}

impl Ops {
    /// Pins the selection to the letters that match now, excluding any that fail later. Count them after this call.
    pub async fn freeze(&self, selection: Selection) -> Result<Selection> {
        let mut ends = vec![0; self.queue.partitions().into()];
        for (_, tallies) in self.letter_tallies(&selection).await? {
            for (_, source, tally) in tallies {
                if let Source::Deliveries(partition) = source
                    && let Some(end) = ends.get_mut(usize::from(partition))
                {
                    *end = tally.next_offset().max(*end);
                }
            }
        }
        Ok(Selection { as_of: Some(AsOf(ends)), ..selection })
    }
}

hookmill_model::text_form!(AsOf);
