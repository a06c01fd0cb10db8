//! What became of a delivery.

use hookmill_proto::Receipt;
use hookmill_store::{Account, DeliveryState, Scope};

use crate::{Ops, Result};

impl Ops {
    pub(crate) async fn accounts(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<Account>> {
        Ok(self.store.histories(receipts).await?.iter().map(|(history, _)| Account::of(&history.outcomes)).collect())
    }

    pub(crate) async fn account_in(&self, scope: Scope, receipt: Receipt) -> Result<Account> {
        Ok(self.accounts(&[(scope, receipt)]).await?.remove(0))
    }

    /// In whichever channel of its app the delivery is. None if its data was deleted or is past the app's retention.
    pub async fn account(&self, receipt: Receipt) -> Result<Option<(Scope, Account)>> {
        let Some(app) = self.snapshot().app(receipt.app()).cloned() else { return Ok(None) };
        let scopes = app.scopes().filter(|scope| scope.generation() < receipt.received_at());
        let receipts: Vec<_> = scopes.map(|scope| (scope, receipt)).collect();
        let accounts = receipts.iter().map(|(scope, _)| *scope).zip(self.accounts(&receipts).await?);
        let found = accounts.max_by_key(|(_, account)| account.state() != DeliveryState::Pending);
        Ok(found.filter(|(_, account)| !account.dead.is_empty() || receipt.received_at() >= app.kept_since()))
    }
}
