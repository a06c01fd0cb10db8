//! Storing outcomes: the receipt, the dead letters that open or close, and the counts that change.

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_proto::{Outcome, Outcomes, Purpose, Receipt};
use hookmill_queue::{Outage, Run, readable};
use hookmill_store::{Account, Group, History, Letter, LetterId, PlainOutcome, Scope, Source, Stamp, Subject};

use crate::Flush;
use crate::books::{Entry, SubjectId};

type Histories = HashMap<(Scope, Receipt), (History, Stamp)>;

impl Flush<'_> {
    pub async fn add_outcomes<'a>(&mut self, runs: impl Iterator<Item = &'a Run> + Clone) -> Result<(), Outage> {
        let mut records = Vec::new();
        for run in runs {
            for record in &run.records {
                records.extend(
                    readable::<Outcomes>(run, record)?.map(|outcomes| (Source::Deliveries(run.partition), outcomes)),
                );
            }
        }
        // Only an outcome that may follow another needs its history read.
        let later = records
            .iter()
            .flat_map(|(_, record)| &record.outcomes)
            .filter(|outcome| outcome.purpose() != Purpose::First);
        let keys: Vec<_> = later.filter_map(|outcome| self.locate(outcome)).collect();
        let mut histories: Histories = keys.iter().copied().zip(self.store.histories(&keys).await?).collect();

        for (source, record) in records {
            self.restores |= record.repeat;
            let kinds: Vec<_> =
                record.kinds.into_iter().map(|kind| self.books.subject(Subject::Events(kind))).collect();
            for outcome in record.outcomes {
                if let Some((scope, receipt)) = self.locate(&outcome) {
                    let entry = Entry { scope, source, offset: outcome.offset, received_at: receipt.received_at() };
                    self.add_outcome(entry, receipt, outcome, &kinds, &mut histories);
                }
            }
            self.books.mark_seen(source, record.first_offset, record.last_offset);
        }
        Ok(())
    }

    fn locate(&self, outcome: &Outcome) -> Option<(Scope, Receipt)> {
        let receipt = Receipt::from_bytes(&outcome.receipt)?;
        Some((self.snapshot.scope_at(receipt.app(), &outcome.channel, receipt.received_at())?, receipt))
    }

    fn add_outcome(
        &mut self,
        entry: Entry,
        receipt: Receipt,
        mut outcome: Outcome,
        kinds: &[SubjectId],
        histories: &mut Histories,
    ) {
        // The row's key and partition say these already.
        (outcome.receipt, outcome.channel) = (Bytes::new(), String::new());
        if let Some(plain) = PlainOutcome::new(&outcome).filter(|_| !histories.contains_key(&(entry.scope, receipt))) {
            self.count_events(entry, &outcome, kinds, |_| true);
            return self.changes.pack_outcome(entry.scope, receipt, plain);
        }
        let mut unread = (History::default(), Stamp::of_outcomes(0));
        let (history, stamp) = histories.get_mut(&(entry.scope, receipt)).unwrap_or(&mut unread);
        if history.outcomes.is_empty() && matches!(outcome.purpose(), Purpose::Replay | Purpose::Discard) {
            return;
        }
        // Read a second time, an outcome finds itself in the history, and so makes the very same changes.
        let at = history
            .outcomes
            .iter()
            .position(|earlier| earlier.offset == outcome.offset)
            .unwrap_or(history.outcomes.len());
        if at == 0 && outcome.errors.is_empty() {
            self.count_events(entry, &outcome, kinds, |_| true);
        } else {
            let before = Account::of(&history.outcomes[..at]);
            self.count_events(entry, &outcome, kinds, |item| {
                !before.stored.contains_key(&item) && (at == 0 || outcome.purpose() == Purpose::Replay)
            });
            let mut after = before.clone();
            after.apply(&outcome);
            self.move_letters(entry, receipt, &before, &after, stamp.of_outcome(at, history.outcomes.len()));
            if at == 0 {
                let subject = self.books.subject(Subject::Rejections(()));
                self.books.post(entry, subject, outcome.errors.len() as i64);
            }
        }
        if at == history.outcomes.len() {
            history.outcomes.push(outcome);
            *stamp = stamp.of_outcome(at, at);
            self.changes.put_history(entry.scope, receipt, history, *stamp);
        }
    }

    fn count_events(&mut self, entry: Entry, outcome: &Outcome, kinds: &[SubjectId], is_new: impl Fn(u32) -> bool) {
        for converted in outcome.converted.iter().filter(|converted| is_new(converted.item)) {
            if let Some(kind) = kinds.get(converted.kind as usize) {
                self.books.post(entry, *kind, 1);
            }
        }
    }

    fn move_letters(&mut self, entry: Entry, receipt: Receipt, before: &Account, after: &Account, stamp: Stamp) {
        let closed = before.dead.keys().filter(|item| !after.dead.contains_key(item));
        for item in after.dead.keys().chain(closed).filter(|item| before.dead.get(item) != after.dead.get(item)) {
            let id = LetterId { receipt, item: *item };
            let [old, new] = [before, after]
                .map(|account| account.dead.get(item).map(|(error, _)| Group::of(&account.connector, error)));
            if let Some(((error, attempts), group)) = after.dead.get(item).zip(new.as_ref()) {
                let letter =
                    Letter { message: error.message.clone(), attempts: *attempts, item_count: after.item_count };
                self.changes.set_letter(entry.scope, group.id(receipt.app()), id, Some(&letter), stamp);
            }
            if old == new {
                continue;
            }
            if let Some(group) = &old {
                self.changes.set_letter(entry.scope, group.id(receipt.app()), id, None, stamp);
            }
            for (group, change) in [(old, -1), (new, 1)] {
                if let Some(group) = group {
                    let subject = self.books.subject(Subject::Letters(group));
                    self.books.post(entry, subject, change);
                }
            }
        }
    }
}
