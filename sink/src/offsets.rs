//! A set of offsets, as runs.

/// Sorted, with a gap between any two runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetSet(Vec<(i64, i64)>);

impl OffsetSet {
    pub fn from_flat(offsets: &[i64]) -> Self {
        Self(offsets.as_chunks().0.iter().map(|[first, last]| (*first, *last)).collect())
    }

    pub fn to_flat(&self) -> Vec<i64> {
        self.0.iter().flat_map(|(first, last)| [*first, *last]).collect()
    }

    pub fn contains(&self, offset: i64) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < offset)).is_some_and(|(first, _)| *first <= offset)
    }

    /// Both ends are included.
    pub fn insert(&mut self, first: i64, last: i64) {
        let touched = self.0.partition_point(|run| run.1 + 1 < first)..self.0.partition_point(|run| run.0 - 1 <= last);
        let merged =
            self.0[touched.clone()].iter().fold((first, last), |all, run| (all.0.min(run.0), all.1.max(run.1)));
        self.0.splice(touched, [merged]);
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|(first, last)| self.insert(*first, *last));
    }

    /// Closes the oldest gaps until at most `runs` runs are left.
    pub fn coarsen(&mut self, runs: usize) {
        if self.0.len() > runs {
            self.insert(self.0[0].0, self.0[self.0.len() - runs].1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_touch_become_one() {
        let mut set = OffsetSet::from_flat(&[0, 4, 10, 12, 20, 20, 30, 31]);
        set.insert(13, 19);
        set.insert(6, 6);
        assert_eq!(set.to_flat(), [0, 4, 6, 6, 10, 20, 30, 31]);
        assert_eq!([4, 5, 6, 21, 31, 32].map(|offset| set.contains(offset)), [true, false, true, false, true, false]);
        set.coarsen(2);
        assert_eq!(set.to_flat(), [0, 20, 30, 31]);
    }
}
