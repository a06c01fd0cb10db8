//! How a command reaches the use cases: on the back ends themselves, or through `--server`.

use std::cell::{Cell, RefCell};
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use hookmill_admin::{Caller, ErrorKind, Principal, Role, UseCase, Via};
use hookmill_http::Budget;
use hookmill_ops::Monitor;
use hookmill_queue::Group;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::backends::{Backends, Prepare};
use crate::output::{Output, note};
use crate::remote::Remote;
use crate::server::workers::{Workers, until_joined};
use crate::settings::Settings;

const JOIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct Context {
    pub settings: Settings,
    pub out: Output,
    pub budget: Arc<Budget>,
    yes: bool,
    remote: Option<Remote>,
    local: OnceCell<(Backends, Caller)>,
    workers: RefCell<JoinSet<anyhow::Result<()>>>,
    finish: CancellationToken,
    has_warned: Cell<bool>,
}

pub fn user_name() -> String {
    whoami::username().unwrap_or("unknown".into())
}

impl Context {
    pub fn new(settings: Settings, out: Output, yes: bool) -> anyhow::Result<Self> {
        let (remote, budget, (local, workers, finish, has_warned)) =
            (Remote::of(&settings)?, settings.budget(), Default::default());
        Ok(Self { settings, out, budget, yes, remote, local, workers, finish, has_warned })
    }

    /// Whether there is a server, a cluster or a data folder to ask.
    pub fn has_back_end(&self) -> anyhow::Result<bool> {
        Ok(self.remote.is_some()
            || self.settings.cluster()?.is_some()
            || self.settings.data_dir.join(hookmill_store::FILE).exists())
    }

    /// Whoever has the back ends' own credentials may do everything, under their user's name.
    async fn local(&self, prepare: Prepare) -> anyhow::Result<&(Backends, Caller)> {
        let open = async || {
            let backends = Backends::open(&self.settings, prepare).await?;
            let admin =
                backends.admin(&self.settings, Monitor::new(backends.ops.clone()), self.budget.clone(), None)?;
            let principal = Principal { name: user_name(), role: Role::Admin, app: None };
            Ok((backends, Caller::new(&admin, principal, Via::Cli)))
        };
        self.local.get_or_try_init(open).await
    }

    /// Opens the back ends, or returns None with `--server`.
    pub async fn backends(&self, prepare: Prepare) -> anyhow::Result<Option<&Backends>> {
        Ok(if self.remote.is_some() { None } else { Some(&self.local(prepare).await?.0) })
    }

    /// Runs the workers in this process if the back end is embedded and no server is running them.
    pub async fn start_pipeline(&self) -> anyhow::Result<()> {
        if let Some(backends) = self.backends(Prepare::Nothing).await?
            && backends.kafka.is_none()
            && backends.queue.workers(Group::Sink).await? == 0
        {
            backends.ops.check_continuity().await?;
            let workers = Workers::new(backends, &Group::ALL);
            let memberships = workers.memberships();
            workers.start(&mut self.workers.borrow_mut(), None, &self.finish);
            let _joined = tokio::time::timeout(JOIN_PATIENCE, until_joined(&memberships)).await;
        }
        Ok(())
    }

    pub async fn close(self) -> anyhow::Result<()> {
        self.finish.cancel();
        self.workers.into_inner().join_all().await.into_iter().collect()
    }

    /// If the use case has a question, the user is asked.
    pub async fn call<Request: UseCase>(&self, request: Request) -> anyhow::Result<Request::Response> {
        let again = serde_json::to_value(&request)?;
        let answered = self.call_as(request, self.yes).await;
        match answered.as_ref().err().and_then(anyhow::Error::downcast_ref::<hookmill_admin::Error>) {
            Some(question) if question.kind == ErrorKind::Unconfirmed => {
                self.confirm(question)?;
                self.call_as(serde_json::from_value::<Request>(again)?, true).await
            }
            _ => answered,
        }
    }

    pub async fn call_as<Request: UseCase>(
        &self,
        request: Request,
        is_confirmed: bool,
    ) -> anyhow::Result<Request::Response> {
        let (response, is_stale) = match &self.remote {
            Some(remote) => remote.call(request, is_confirmed).await?,
            None => {
                let mut caller = self.local(Prepare::Nothing).await?.1.clone();
                caller.is_confirmed = is_confirmed;
                (caller.call(request).await?, caller.is_stale())
            }
        };
        if is_stale && !self.has_warned.replace(true) {
            note(
                "warning: the pipeline is behind, so the latest deliveries may be missing here; see `hookmill status`",
            );
        }
        Ok(response)
    }

    /// Asks before an irreversible action. Without a terminal, it fails unless `--yes` was given.
    pub fn confirm(&self, question: impl std::fmt::Display) -> anyhow::Result<()> {
        if !self.yes && !std::io::stdin().is_terminal() {
            bail!("{question} There is no terminal to ask on, so nothing was done: give --yes");
        }
        self.confirm_on_terminal(question)
    }

    pub fn would_ask(&self) -> bool {
        !self.yes && std::io::stdin().is_terminal()
    }

    /// Asks before a significant action that loses no data. Without a terminal, it proceeds.
    pub fn confirm_on_terminal(&self, question: impl std::fmt::Display) -> anyhow::Result<()> {
        if self.would_ask() {
            note(format_args!("{question} [y/N]"));
            let mut answer = String::new();
            std::io::stdin().read_line(&mut answer)?;
            ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was done");
        }
        Ok(())
    }
}
