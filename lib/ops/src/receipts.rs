//! What became of a delivery.

use futures::future::try_join_all;
use hookmill_proto::Receipt;
use hookmill_store::{Account, DeliveryState, Scope};

use crate::{Ops, Result};

impl Ops {
    pub(crate) async fn accounts(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<Account>> {
        Ok(self.store.histories(receipts).await?.iter().map(|(history, _)| Account::of(&history.outcomes)).collect())
    }

    pub(crate) async fn account_in(&self, scope: Scope, receipt: Receipt) -> Result<Account> {
        self.receipt_reads.look_up((scope, receipt), |receipts| async move { self.accounts(&receipts).await }).await
    }

    /// In whichever channel of its app the delivery is. None if its data was deleted or is past the app's retention.
    pub async fn account(&self, receipt: Receipt) -> Result<Option<(Scope, Account)>> {
        let Some(app) = self.snapshot().app(receipt.app()).cloned() else { return Ok(None) };
        let scopes = Vec::from_iter(app.scopes().filter(|scope| scope.generation() < receipt.received_at()));
        let accounts = try_join_all(scopes.iter().map(|scope| self.account_in(*scope, receipt))).await?;
        let accounts = scopes.into_iter().zip(accounts);
        let found = accounts.max_by_key(|(_, account)| account.state() != DeliveryState::Pending);
        Ok(found.filter(|(_, account)| !account.dead.is_empty() || receipt.received_at() >= app.kept_since()))
    }
}
