//! An authenticated principal making one request.

use std::sync::Arc;

use hookmill_catalog::{App, Edit, Snapshot};
use hookmill_model::{AppId, Scope};
use hookmill_ops::{Freshness, Ops};
use hookmill_proto::HistoryEntry;
use tokio::sync::OnceCell;

use crate::{Admin, ErrorKind, Principal, Result, Route, UseCase};

#[derive(Clone, Copy, Debug)]
pub enum Via {
    Cli,
    Api,
    Console,
}

#[derive(Clone)]
pub struct Caller {
    pub(crate) admin: Arc<Admin>,
    /// This is restricted to the principal's app, if the principal is bound to one.
    pub(crate) ops: Ops,
    pub principal: Principal,
    via: Via,
    /// Whether the caller has already confirmed any question that the use case would ask.
    pub is_confirmed: bool,
    /// The idempotency id of a request that may be sent twice but must act only once.
    pub request_id: Option<u64>,
    freshness: Arc<OnceCell<Freshness>>,
}

/// What goes into the history. The subject holds no key or secret.
pub(crate) struct Action {
    name: &'static str,
    subject: String,
    app: Option<(AppId, String)>,
}

impl Action {
    pub fn new(name: &'static str, subject: impl ToString) -> Self {
        Self { name, subject: subject.to_string(), app: None }
    }

    pub fn of<'a>(self, app: impl Into<Option<&'a App>>) -> Self {
        Self { app: app.into().map(|app| (app.id, app.name.clone())), ..self }
    }
}

impl Caller {
    pub fn new(admin: &Arc<Admin>, principal: Principal, via: Via) -> Self {
        let ops = admin.ops.bound_to(principal.app);
        Self {
            admin: admin.clone(),
            ops,
            principal,
            via,
            is_confirmed: false,
            request_id: None,
            freshness: Arc::default(),
        }
    }

    pub async fn call<Request: UseCase>(&self, request: Request) -> Result<Request::Response> {
        self.check(&Request::ROUTE)?;
        Box::pin(request.run(self)).await
    }

    pub fn check(&self, route: &Route) -> Result<()> {
        let Principal { role, app, .. } = self.principal;
        if role < route.role {
            Err(ErrorKind::Forbidden.because(format!("this needs the role {}, and yours is {role}", route.role)))
        } else if route.spans_apps && app.is_some() {
            Err(ErrorKind::Forbidden.because("this concerns all apps, and your token is bound to one"))
        } else {
            Ok(())
        }
    }

    pub fn may<Request: UseCase>(&self) -> bool {
        self.check(&Request::ROUTE).is_ok()
    }

    /// Sets `request_id` from the client's idempotency key. The principal's name is hashed in, so that different
    /// principals' keys do not collide.
    pub fn identify_request(&mut self, key: &[u8]) {
        let hash = blake3::Hasher::new().update(self.principal.name.as_bytes()).update(&[0]).update(key).finalize();
        self.request_id = hash.as_bytes().first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    }

    /// Whether an answer so far may lack recent writes.
    pub fn is_stale(&self) -> bool {
        self.freshness.get() == Some(&Freshness::Stale)
    }

    /// Makes this request's reads use the store as it is, without waiting for the pipeline.
    pub fn skip_waiting(&self) {
        let _already_waited = self.freshness.set(Freshness::Fresh);
    }

    /// Waits for the pipeline, once for each request.
    pub(crate) async fn fresh(&self, app: Option<AppId>) -> &Ops {
        self.freshness.get_or_init(|| self.ops.fresh(app.or(self.principal.app))).await;
        &self.ops
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.ops.snapshot()
    }

    pub(crate) fn app(&self, name: &str) -> Result<Arc<App>> {
        Ok(self.snapshot().find_app(name)?.clone())
    }

    /// The app that is named, or else the one that the caller is bound to.
    pub(crate) fn app_or_own(&self, name: Option<&str>) -> Result<Option<Arc<App>>> {
        match (name, self.principal.app) {
            (Some(name), _) => self.app(name).map(Some),
            (None, Some(own)) => Ok(Some(self.snapshot().app_by_id(own)?.clone())),
            (None, None) => Ok(None),
        }
    }

    pub(crate) fn scope(&self, app: &str, channel: Option<&str>) -> Result<(Arc<App>, Scope)> {
        Ok(self.snapshot().find_scope(app, channel).map(|(app, scope)| (app.clone(), scope))?)
    }

    pub(crate) fn confirm(&self, question: impl ToString) -> Result<()> {
        if self.is_confirmed { Ok(()) } else { Err(ErrorKind::Unconfirmed.because(question)) }
    }

    pub(crate) fn entry(&self, Action { name, subject, app }: Action) -> HistoryEntry {
        const MAX_SUBJECT_BYTES: usize = 2000;
        let (app_id, app_name) = app.unzip();
        HistoryEntry {
            time: hookmill_clock::now(),
            id: rand::random(),
            actor: self.principal.name.clone(),
            via: match self.via {
                Via::Cli => "cli",
                Via::Api => "api",
                Via::Console => "console",
            }
            .into(),
            action: name.into(),
            subject: subject[..subject.floor_char_boundary(MAX_SUBJECT_BYTES)].into(),
            app_id,
            app_name: app_name.unwrap_or_default(),
        }
    }

    /// Adds the action to the history. Call it before acting, so that nothing is done or shown unrecorded.
    pub(crate) async fn record(&self, action: Action) -> Result<()> {
        Ok(self.ops.store().add_history(&[self.entry(action)]).await?)
    }

    /// Changes the catalog, with the history's entry in the same record. `change` sees every app.
    pub(crate) async fn edit<T: Send>(
        &self,
        mut change: impl FnMut(&mut Edit<'_>) -> hookmill_catalog::Result<(T, Action)> + Send,
    ) -> Result<T> {
        let attributed = |edit: &mut Edit<'_>| {
            self.request_id.map_or(Ok(()), |id| edit.only_once(id))?;
            let (changed, action) = change(edit)?;
            edit.attribute(self.entry(action));
            Ok(changed)
        };
        Ok(self.ops.catalog().edit(attributed).await?)
    }
}
