//! Opening the store, the queue and the catalog that the settings name.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hookmill_admin::Admin;
use hookmill_catalog::Catalog;
use hookmill_clock::Clock;
use hookmill_http::Budget;
use hookmill_ops::{Monitor, Ops};
use hookmill_queue::{FolderLock, KafkaAdmin, KafkaSettings, Queue, QueueError, TopicPlan};
use hookmill_store::{Connection, CqlSettings, Layout, Store, StoreError};

use crate::folder;
use crate::settings::{Settings, read_secret, read_text};

const DEFAULT_PARTITIONS: u16 = 32;
/// How long a start waits for the store's first answer before it goes on with the catalog's log alone.
const STORE_PATIENCE: Duration = Duration::from_secs(12);

/// Which missing parts of the back ends may be created on opening.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prepare {
    Nothing,
    /// The embedded back end's folder, but nothing on a cluster.
    Folder,
    Everything,
}

/// The back ends as the settings name them, not yet checked.
pub struct Named {
    pub connection: Connection,
    /// None for the embedded back end.
    pub kafka: Option<KafkaSettings>,
}

#[derive(Clone)]
pub struct Backends {
    pub store: Store,
    pub queue: Queue,
    pub catalog: Catalog,
    pub ops: Ops,
    pub clock: Clock,
    pub kafka: Option<KafkaSettings>,
}

impl Named {
    pub fn by(settings: &Settings, prepare: Prepare, clock: &Clock) -> anyhow::Result<Self> {
        let Some((brokers, nodes)) = settings.cluster()? else {
            let folder = &settings.data_dir;
            if prepare != Prepare::Nothing {
                folder::make_private(folder, &[hookmill_store::FILE, hookmill_queue::FILE])?;
            }
            ensure!(
                folder.join(hookmill_store::FILE).try_exists().with_context(|| folder.display().to_string())?,
                "there is no Hookmill here, in {}: give its --data-dir, or --kafka and --scylla, or run `hookmill serve` first",
                folder.display()
            );
            return Ok(Self { connection: Connection::embedded(folder, clock.clone())?, kafka: None });
        };
        let properties = settings.kafka_config.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let kafka = KafkaSettings::new(&brokers, &settings.namespace, &properties).context("--kafka-config")?;
        let login = match (&settings.scylla_user, &settings.scylla_password_file) {
            (Some(user), Some(file)) => Some((user.clone(), read_secret(file)?)),
            (None, None) => None,
            _ => bail!("--scylla-user and --scylla-password-file come together"),
        };
        let (keyspace, ca_file, datacenter) =
            (settings.namespace.clone(), settings.scylla_ca.clone(), settings.scylla_datacenter.clone());
        let rack = settings.scylla_rack.clone();
        ensure!(rack.is_none() || datacenter.is_some(), "--scylla-rack needs --scylla-datacenter");
        let connection =
            Connection::cluster(CqlSettings { nodes, keyspace, login, ca_file, datacenter, rack }, clock.clone())?;
        Ok(Self { connection, kafka: Some(kafka) })
    }

    /// Makes the tables if `prepare` allows. None if no layout has been pinned yet.
    async fn layout(&self, settings: &Settings, prepare: Prepare) -> Result<Option<Layout>, StoreError> {
        let no_answer = |_| StoreError::Unavailable("it did not answer in time".into());
        match tokio::time::timeout(STORE_PATIENCE, self.connection.layout()).await.map_err(no_answer)? {
            Err(StoreError::NoSchema) if prepare == Prepare::Everything || self.kafka.is_none() => {
                // An older server cannot write to a table that has another column.
                if self.kafka.is_none() && FolderLock::is_taken(&settings.data_dir) {
                    return Err(StoreError::Misconfigured(
                        "the folder needs an upgrade, for which the older server has to stop".into(),
                    ));
                }
                self.connection.create_tables(settings.replication).await?;
                self.connection.layout().await
            }
            layout => layout,
        }
    }

    /// Makes the topics if `prepare` allows, and pins their number of partitions in a new store.
    async fn complete(&self, settings: &Settings, prepare: Prepare, layout: Option<Layout>) -> anyhow::Result<Layout> {
        let admin = self.kafka.clone().map(KafkaAdmin::new);
        let partitions = match (layout, &admin) {
            (Some(layout), _) => layout.partitions,
            (None, None) => 1,
            (None, Some(admin)) => match admin.partitions().await? {
                Some(partitions) => partitions,
                None if prepare == Prepare::Everything => new_topics(settings).partitions,
                None => bail!("the topics do not exist: run `hookmill migrate`"),
            },
        };
        if let Some(admin) = admin.filter(|_| prepare == Prepare::Everything) {
            match admin.create_topics(TopicPlan { partitions, ..new_topics(settings) }).await {
                // A server with a spool starts all the same, and tries again later.
                Err(QueueError::Unavailable(_)) if layout.is_some() => {}
                created => created?,
            }
        }
        match layout {
            Some(layout) => Ok(layout),
            None => Ok(self.connection.pin(partitions).await?),
        }
    }
}

pub fn new_topics(settings: &Settings) -> TopicPlan {
    TopicPlan {
        partitions: settings.partitions.unwrap_or(DEFAULT_PARTITIONS),
        replication: settings.replication,
        max_body_bytes: settings.max_body_bytes(),
        may_lower_max_body: settings.max_body.is_none(),
    }
}

impl Backends {
    /// On a cluster, either the store or Kafka may be away, since each has the catalog.
    pub async fn open(settings: &Settings, prepare: Prepare) -> anyhow::Result<Self> {
        let clock = Clock::default();
        let named = Named::by(settings, prepare, &clock)?;
        let layout = match named.layout(settings, prepare).await {
            Ok(layout) => Ok(named.complete(settings, prepare, layout).await?),
            Err(outage @ StoreError::Unavailable(_)) if named.kafka.is_some() => Err(outage),
            Err(error) => return Err(error.into()),
        };
        let Named { connection, kafka } = named;
        let log = match &kafka {
            Some(kafka) => Queue::kafka(kafka.clone(), 1),
            None => Queue::embedded(&settings.data_dir, clock.clone())?,
        };
        let catalog =
            Catalog::open(log.clone(), connection.store(1), crate::keyring::load(settings)?, clock.clone()).await;
        let catalog = match (catalog, layout.clone()) {
            (Ok(catalog), Ok(layout)) if catalog.snapshot().namespace.partitions == 0 => {
                catalog.create(layout.partitions).await.map(|()| catalog)?
            }
            (Ok(catalog), _) if catalog.snapshot().namespace.partitions > 0 => catalog,
            (Err(error), Ok(_)) => return Err(error.into()),
            (_, layout) => return Err(layout.expect_err("every other case is above").into()),
        };
        if layout.is_ok() && !catalog.snapshot().is_from_store() {
            // A server tries again, and a command that only reads may have no right to write.
            let _reconciled = catalog.reconcile().await;
        }

        let namespace = catalog.snapshot().namespace;
        let pinned = layout.as_ref().map_or(namespace.partitions, |layout| layout.partitions);
        if let Some(asked) = settings.partitions.filter(|asked| kafka.is_some() && *asked != pinned) {
            bail!(
                "--partitions is {asked}, but this namespace was made with {pinned}, which cannot change: leave it out, or start a new --namespace"
            );
        }
        let queue = kafka.clone().map_or(log, |kafka| Queue::kafka(kafka, pinned)).with_base(namespace.offset_base);
        let store = connection.store(pinned);
        let ops = Ops::new(store.clone(), queue.clone(), catalog.clone(), clock.clone());
        if kafka.is_none() && layout.is_ok_and(|layout| layout.holds_format_1()) {
            folder::upgrade(&settings.data_dir, &ops).await?;
        }
        Ok(Self { store, queue, catalog, ops, clock, kafka })
    }

    pub fn admin(
        &self,
        settings: &Settings,
        monitor: Monitor,
        budget: Arc<Budget>,
        admin_token: Option<String>,
    ) -> anyhow::Result<Arc<Admin>> {
        let (public_url, own_secrets_keys) = (settings.public_url(), crate::keyring::own_keys(settings)?);
        Ok(Admin::new(
            self.ops.clone(),
            monitor,
            hookmill_admin::Settings { public_url, budget, admin_token, own_secrets_keys },
        ))
    }

    /// Makes the topics if `prepare` allows, and refuses those that would break a promise. Returns the largest body to
    /// accept.
    pub async fn check_topics(&self, settings: &Settings, prepare: Prepare) -> hookmill_queue::Result<usize> {
        let Some(kafka) = self.kafka.clone() else { return Ok(settings.max_body_bytes()) };
        let (admin, plan) =
            (KafkaAdmin::new(kafka), TopicPlan { partitions: self.queue.partitions(), ..new_topics(settings) });
        if prepare == Prepare::Everything {
            admin.create_topics(plan).await?;
        }
        admin.check_topics(plan).await
    }
}
