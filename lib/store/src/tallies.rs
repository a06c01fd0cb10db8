//! The rows of counts: one for each subject and source partition, by hour and for all time.

use hookmill_model::{Group, Period, Scope, Source, Subject, Tally};

use crate::backend::{KeyRange, Row};
use crate::changes::Changes;
use crate::part::{Bucket, Part, Series};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, StoreError, decode};

const LETTERS_PREFIX: u8 = b'l';

pub fn part_of(scope: Scope, period: Period) -> Part {
    match period {
        Period::Hour(number) => Part::Bucket(Bucket { scope, series: Series::Hours, number, shard: 0 }),
        Period::AllTime => Part::Totals(scope),
    }
}

/// A tally's row key: the kind of subject (1 byte), the subject's hash (12), and the source (3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TallyKey(pub [u8; 16]);

impl TallyKey {
    pub fn new(subject: &Subject, source: Source) -> Self {
        let mut encoded = Vec::new();
        subject.encode(&mut encoded);
        let mut key = [0; 16];
        key[0] = if matches!(subject, Subject::Letters(_)) { LETTERS_PREFIX } else { b'e' };
        key[1..13].copy_from_slice(&blake3::hash(&encoded).as_bytes()[..12]);
        key[13..].copy_from_slice(&source.to_bytes());
        Self(key)
    }
}

pub fn tally_in(row: Row) -> Result<(TallyKey, Tally)> {
    let key = (*row.key).try_into().map_err(|_| StoreError::Corrupt("a tally's key"))?;
    Ok((TallyKey(key), decode("a tally", row.value)?))
}

impl Changes {
    pub fn put_tally(&mut self, part: Part, key: TallyKey, tally: &Tally, stamp: Stamp) {
        self.put(Table::Tallies, part, &key.0, prost::Message::encode_to_vec(tally).into(), stamp);
        if let Part::Bucket(bucket) = part {
            self.list(bucket, 0, self.now);
        }
    }
}

impl Store {
    /// Returns a period's tallies. A subject has one for each source partition in which it was counted.
    pub async fn tallies(&self, scope: Scope, period: Period) -> Result<Vec<Tally>> {
        Ok(self
            .tallies_in(part_of(scope, period), KeyRange::all())
            .await?
            .into_iter()
            .map(|(_, tally)| tally)
            .collect())
    }

    /// Returns the tallies of dead letters, including those of groups that are now empty.
    pub async fn letter_tallies(&self, scope: Scope) -> Result<Vec<(Group, Source, Tally)>> {
        let tallies = self.tallies_in(Part::Totals(scope), KeyRange::starting_with(&[LETTERS_PREFIX])).await?;
        let of_group = |(key, mut tally): (TallyKey, Tally)| match tally.subject.take()? {
            Subject::Letters(group) => Some((group, Source::from_bytes(&key.0[13..])?, tally)),
            Subject::Events(_) | Subject::Rejections(()) => None,
        };
        Ok(tallies.into_iter().filter_map(of_group).collect())
    }

    async fn tallies_in(&self, part: Part, keys: KeyRange) -> Result<Vec<(TallyKey, Tally)>> {
        let rows = self.scan_partition(Table::Tallies, part, keys).all().await?;
        rows.into_iter().map(tally_in).collect()
    }
}
