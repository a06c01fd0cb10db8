//! Grouping open letters by their cause.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use hookmill_model::{AppId, Group, GroupId, Millis, Scope, Source, Tally};

use rangemap::RangeInclusiveSet;

use super::{OpenLetter, Selection};
use crate::{Ops, OpsError, Result};

const READS_IN_FLIGHT: usize = 32;

/// A group's letters in one channel, as the tallies count them.
#[derive(Clone, Debug)]
pub(super) struct ChannelGroup {
    pub scope: Scope,
    pub group: Arc<Group>,
    pub id: GroupId,
    pub count: u64,
    pub first_seen: Millis,
    pub last_seen: Millis,
    /// The times of receipt at which letters may still be open.
    pub open_times: RangeInclusiveSet<Millis>,
}

impl ChannelGroup {
    /// Splits the group into one part for each span of `open_times`, so that scans skip the closed letters between
    /// spans.
    pub fn into_open_spans(mut self) -> impl Iterator<Item = Self> {
        let spans = std::mem::take(&mut self.open_times).into_iter();
        spans.map(move |span| Self { first_seen: *span.start(), last_seen: *span.end(), ..self.clone() })
    }

    fn of(letter: &OpenLetter) -> Self {
        let seen = letter.id.receipt.received_at();
        Self {
            scope: letter.scope,
            group: letter.group.clone(),
            id: letter.group_id(),
            count: 1,
            first_seen: seen,
            last_seen: seen,
            open_times: RangeInclusiveSet::new(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.open_times.extend(other.open_times.iter().cloned());
        (self.first_seen, self.last_seen) =
            (self.first_seen.min(other.first_seen), self.last_seen.max(other.last_seen));
    }
}

#[derive(Clone, Debug)]
pub struct LetterGroup {
    pub id: GroupId,
    pub app: AppId,
    pub group: Arc<Group>,
    pub count: u64,
    pub first_seen: Millis,
    pub last_seen: Millis,
    /// The newest letter.
    pub example: Option<OpenLetter>,
}

impl Ops {
    /// Reads the letter tallies of every channel of the selected apps.
    pub(super) async fn letter_tallies(
        &self,
        selection: &Selection,
    ) -> Result<Vec<(Scope, Vec<(Group, Source, Tally)>)>> {
        let scopes = self.selected_scopes(selection)?;
        let read = |scope| async move { Ok::<_, OpsError>((scope, self.store.letter_tallies(scope).await?)) };
        stream::iter(scopes).map(read).buffer_unordered(READS_IN_FLIGHT).try_collect().await
    }

    /// The groups that may hold selected letters. This reads tallies only, however many letters there are.
    pub(super) async fn channel_groups(&self, selection: &Selection) -> Result<Vec<ChannelGroup>> {
        let mut channel_groups = HashMap::default();
        for (scope, tallies) in self.letter_tallies(selection).await? {
            for (group, _, tally) in tallies.into_iter().filter(|(.., tally)| tally.count > 0) {
                let (id, count) = (group.id(scope.app()), tally.count as u64);
                if selection.group.is_none_or(|wanted| wanted == id)
                    && selection.connector.as_ref().is_none_or(|name| *name == group.connector)
                {
                    let channel_group = ChannelGroup {
                        scope,
                        group: group.into(),
                        id,
                        count,
                        first_seen: tally.first_seen,
                        last_seen: tally.last_seen,
                        open_times: tally.open_times().into_iter().collect(),
                    };
                    channel_groups
                        .entry((scope, id))
                        .and_modify(|all: &mut ChannelGroup| all.add(&channel_group))
                        .or_insert(channel_group);
                }
            }
        }
        Ok(channel_groups.into_values().collect())
    }

    /// Counts the selected letters from the tallies. Returns None if the selection requires reading the letters.
    pub async fn count_letters(&self, selection: &Selection) -> Result<Option<u64>> {
        if selection.is_by_letter() {
            Ok(None)
        } else {
            Ok(Some(self.channel_groups(selection).await?.iter().map(|channel_group| channel_group.count).sum()))
        }
    }

    /// Returns the groups, largest first. With a condition on time, text or id, it has to read and count the letters.
    pub async fn letter_groups(&self, selection: &Selection) -> Result<Vec<LetterGroup>> {
        Ok(self.letter_groups_within(selection, Duration::MAX).await?.0)
    }

    /// Like `letter_groups`, with `patience` as a timeout for counting and for finding examples. The flag is false if
    /// the counts are incomplete.
    pub async fn letter_groups_within(
        &self,
        selection: &Selection,
        patience: Duration,
    ) -> Result<(Vec<LetterGroup>, bool)> {
        let mut groups: HashMap<GroupId, (ChannelGroup, Option<OpenLetter>)> = HashMap::default();
        let mut add = |channel_group: ChannelGroup, example: Option<OpenLetter>| {
            let (all, newest) = groups
                .entry(channel_group.id)
                .or_insert_with(|| (ChannelGroup { count: 0, ..channel_group.clone() }, None));
            all.add(&channel_group);
            *newest = newest.take().into_iter().chain(example).max_by_key(|letter| letter.id);
        };
        let (started, mut is_whole) = (Instant::now(), true);
        if selection.is_by_letter() {
            let mut letters = self.letters(selection, usize::MAX).await?;
            while let Some((page, _)) = letters.step().await? {
                if started.elapsed() > patience {
                    is_whole = false;
                    break;
                }
                page.into_iter().for_each(|letter| add(ChannelGroup::of(&letter), Some(letter)));
            }
        } else {
            let with_example = |channel_group: ChannelGroup| async move {
                let mut letters = self.letters_of(vec![channel_group.clone()], selection, 1);
                let newest = tokio::time::timeout(patience, letters.next()).await.unwrap_or(Ok(None))?;
                Ok::<_, OpsError>((channel_group, newest.into_iter().flatten().next()))
            };
            let mut channel_groups =
                stream::iter(self.channel_groups(selection).await?).map(with_example).buffer_unordered(READS_IN_FLIGHT);
            while let Some((channel_group, example)) = channel_groups.try_next().await? {
                // A tally's `last_seen` may be that of a letter which has since closed.
                let last_seen =
                    example.as_ref().map_or(channel_group.last_seen, |newest| newest.id.receipt.received_at());
                add(ChannelGroup { last_seen, ..channel_group }, example);
            }
        }
        let group = |(ChannelGroup { scope, group, id, count, first_seen, last_seen, .. }, example)| LetterGroup {
            id,
            app: scope.app(),
            group,
            count,
            first_seen,
            last_seen,
            example,
        };
        let mut groups: Vec<_> = groups.into_values().map(group).collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(group.count), group.id));
        Ok((groups, is_whole))
    }
}

impl Selection {
    /// Whether the letters have to be read to be counted.
    pub fn is_by_letter(&self) -> bool {
        self.since.is_some()
            || self.until.is_some()
            || self.contains.is_some()
            || !self.ids.is_empty()
            || self.before.is_some()
    }
}
