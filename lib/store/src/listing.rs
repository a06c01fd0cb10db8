//! The rows of the lists that say which buckets hold anything.

use hookmill_model::Scope;

use crate::part::{Bucket, Part, Series, sortable};

const BUCKETS_PER_GROUP: i64 = 8192;

pub fn bucket_group_of(bucket_number: i64) -> i64 {
    bucket_number.div_euclid(BUCKETS_PER_GROUP)
}

/// A row in one of the lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    /// A bucket and the hour in which its rows were received. Format 1 made that hour part of the key.
    Bucket(Bucket, i64),
    BucketGroup(Scope, Series, i64),
    Year(Scope, i64),
}

impl Listing {
    pub fn row(self) -> (Part, Vec<u8>) {
        match self {
            Self::Bucket(Bucket { scope, series, number, shard }, hour) => {
                let key = [&sortable(number)[..], &shard.to_be_bytes(), &sortable(hour)].concat();
                (Part::BucketGroup(scope, series, bucket_group_of(number)), key)
            }
            Self::BucketGroup(scope, series, bucket_group) => {
                (Part::BucketGroups(scope, series), sortable(bucket_group).into())
            }
            Self::Year(scope, year) => (Part::Years(scope), sortable(year).into()),
        }
    }
}
