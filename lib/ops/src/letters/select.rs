//! The selected letters as a stream, newest first, in constant memory.

use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use hookmill_connectors::Needle;
use hookmill_model::{LetterId, Millis, Receipt};
use hookmill_proto::Delivery;
use hookmill_store::{BodyRow, LetterScan, Store};

use super::groups::ChannelGroup;

use super::{AsOf, OpenLetter, Selection};
use crate::{Ops, Result};

const PAGE_LETTERS: usize = 512;

struct OpenGroup {
    channel_group: ChannelGroup,
    scan: LetterScan,
    letters: VecDeque<OpenLetter>,
}

/// Merges the groups' letters, newest first. A group's scan starts only when the merge reaches its newest letter.
pub struct LetterStream {
    store: Store,
    times: Range<Millis>,
    ids: Vec<LetterId>,
    before: Option<LetterId>,
    needle: Option<Needle>,
    as_of: Option<AsOf>,
    page_letters: usize,
    /// The groups whose scan has not started, with the newest last.
    unopened: Vec<ChannelGroup>,
    open: Vec<Option<OpenGroup>>,
    /// The next letter of each open group, with the group's index in `open`.
    heads: BinaryHeap<(LetterId, usize)>,
}

/// The selected letters of one delivery.
pub(super) struct Bundle {
    pub letters: Vec<OpenLetter>,
    /// The delivery's stored body, or None if it has not reached the store yet.
    body: Option<BodyRow>,
}

impl Bundle {
    pub fn receipt(&self) -> Receipt {
        self.letters[0].id.receipt
    }

    pub fn split(&self, letters: usize) -> impl Iterator<Item = Self> {
        self.letters.chunks(letters).map(|letters| Self { letters: letters.to_vec(), body: self.body.clone() })
    }

    pub async fn delivery(&self, store: &Store) -> Result<Option<Delivery>> {
        match self.body.clone() {
            Some(row) => Ok(Some(store.body(row).await?)),
            None => Ok(None),
        }
    }
}

impl LetterStream {
    /// The next letters, at least one; None at the end. A delivery's letters stay together.
    pub async fn next(&mut self) -> Result<Option<Vec<OpenLetter>>> {
        if self.needle.is_none() {
            return self.next_unsearched().await;
        }
        Ok(self.next_bundles().await?.map(|bundles| bundles.into_iter().flat_map(|bundle| bundle.letters).collect()))
    }

    /// Like `next`, but reads one page only, so a text search may return no letters. Also returns the last id examined,
    /// from which to resume.
    pub async fn step(&mut self) -> Result<Option<(Vec<OpenLetter>, LetterId)>> {
        let Some(mut letters) = self.next_unsearched().await? else { return Ok(None) };
        let reached = letters[letters.len() - 1].id;
        if self.needle.is_some() {
            letters = self.bundles(&letters).await?.into_iter().flat_map(|bundle| bundle.letters).collect();
        }
        Ok(Some((letters, reached)))
    }

    pub(super) async fn next_bundles(&mut self) -> Result<Option<Vec<Bundle>>> {
        while let Some(letters) = self.next_unsearched().await? {
            let bundles = self.bundles(&letters).await?;
            if !bundles.is_empty() {
                return Ok(Some(bundles));
            }
        }
        Ok(None)
    }

    /// Groups the letters by delivery. In a text search, it drops the letters that do not match.
    async fn bundles(&mut self, letters: &[OpenLetter]) -> Result<Vec<Bundle>> {
        let by_delivery: Vec<_> = letters.chunk_by(|a, b| a.id.receipt == b.id.receipt).collect();
        let receipts: Vec<_> = by_delivery.iter().map(|letters| (letters[0].scope, letters[0].id.receipt)).collect();
        let mut bundles = Vec::new();
        for (letters, body) in by_delivery.into_iter().zip(self.store.body_rows(&receipts).await?) {
            let mut bundle = Bundle { letters: letters.to_vec(), body };
            if let Some(needle) = &self.needle {
                let (delivery, items) =
                    (bundle.delivery(&self.store).await?, Vec::from_iter(letters.iter().map(|it| it.id.item)));
                let mut found =
                    delivery.into_iter().flat_map(|delivery| needle.is_in(&delivery, letters[0].item_count, &items));
                bundle.letters.retain(|_| found.next() == Some(true));
            }
            bundles.extend((!bundle.letters.is_empty()).then_some(bundle));
        }
        Ok(bundles)
    }

    async fn next_unsearched(&mut self) -> Result<Option<Vec<OpenLetter>>> {
        let mut page: Vec<OpenLetter> = Vec::new();
        loop {
            let newest = self.heads.peek().map(|(id, _)| id.receipt);
            if let Some(channel_group) = self
                .unopened
                .pop_if(|channel_group| newest.is_none_or(|receipt| receipt.received_at() <= channel_group.last_seen))
            {
                let times =
                    self.times.start.max(channel_group.first_seen)..self.times.end.min(channel_group.last_seen + 1);
                let scan = self.store.scan_letters(
                    channel_group.scope,
                    channel_group.id,
                    times,
                    self.before,
                    self.page_letters,
                );
                self.open.push(Some(OpenGroup { channel_group, scan, letters: VecDeque::new() }));
                self.advance(self.open.len() - 1).await?;
                continue;
            }
            let is_full = page.len() >= self.page_letters && page.last().map(|letter| letter.id.receipt) != newest;
            let Some((id, at)) = self.heads.peek().copied().filter(|_| !is_full) else { break };
            self.heads.pop();
            let letter = self.open[at].as_mut().and_then(|open| open.letters.pop_front());
            let is_named =
                |named: &LetterId| named.receipt == id.receipt && named.item.is_none_or(|item| id.item == Some(item));
            let letter = letter.filter(|letter| self.as_of.as_ref().is_none_or(|as_of| as_of.includes(letter)));
            page.extend(letter.filter(|_| self.ids.is_empty() || self.ids.iter().any(is_named)));
            self.advance(at).await?;
        }
        self.page_letters = PAGE_LETTERS.min(self.page_letters * 4);
        Ok((!page.is_empty()).then_some(page))
    }

    /// Pushes a group's next letter onto `heads`, or closes the group if it has no more.
    async fn advance(&mut self, at: usize) -> Result<()> {
        while let Some(OpenGroup { channel_group, scan, letters }) = &mut self.open[at] {
            if let Some(next) = letters.front() {
                self.heads.push((next.id, at));
                break;
            }
            match scan.round().await? {
                Some(rows) => letters.extend(rows.into_iter().map(|(id, letter)| OpenLetter {
                    id,
                    scope: channel_group.scope,
                    group: channel_group.group.clone(),
                    message: letter.message,
                    attempts: letter.attempts,
                    item_count: letter.item_count,
                    grouped_at: letter.grouped_at,
                })),
                None => self.open[at] = None,
            }
        }
        Ok(())
    }
}

impl Ops {
    /// `wanted` is how many letters the caller expects to read. Letters that die after this call are left out.
    pub async fn letters(&self, selection: &Selection, wanted: usize) -> Result<LetterStream> {
        Ok(self.letters_of(self.channel_groups(selection).await?, selection, wanted))
    }

    pub(super) fn letters_of(
        &self,
        channel_groups: Vec<ChannelGroup>,
        selection: &Selection,
        wanted: usize,
    ) -> LetterStream {
        let Range { start, end } = selection.times();
        let mut channel_groups = Vec::from_iter(channel_groups.into_iter().flat_map(ChannelGroup::into_open_spans));
        channel_groups.retain(|channel_group| channel_group.first_seen < end && channel_group.last_seen >= start);
        channel_groups.sort_by_key(|channel_group| channel_group.last_seen);
        LetterStream {
            store: self.store.clone(),
            times: start..end,
            ids: selection.ids.clone(),
            before: selection.before,
            needle: selection.contains.as_deref().map(Needle::new),
            page_letters: wanted.clamp(1, PAGE_LETTERS),
            as_of: selection.as_of.clone(),
            unopened: channel_groups,
            open: Vec::new(),
            heads: BinaryHeap::new(),
        }
    }

    /// Builds the record that retries a bundle's letters with the current connector. Returns None if the body is not in
    /// the store.
    pub(super) async fn replay_record(&self, bundle: &Bundle) -> Result<Option<Delivery>> {
        let Some(mut delivery) = bundle.delivery(&self.store).await? else { return Ok(None) };
        let snapshot = self.snapshot();
        snapshot.name_filter(&mut delivery);
        Ok(Some(Delivery {
            format: snapshot.record_format(),
            purpose: hookmill_proto::Purpose::Replay.into(),
            items: bundle.letters.iter().rev().filter_map(|letter| letter.id.item).collect(),
            item_count: bundle.letters[0].item_count,
            generation: Some(bundle.letters[0].scope.generation()),
            replayed_at: self.clock.now(),
            was_deferred: false,
            is_erasure: false,
            ..delivery
        }))
    }
}
