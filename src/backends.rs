//! Opening the store and the queue that the settings name.

use std::fs::{DirBuilder, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use hookmill_catalog::Catalog;
use hookmill_ops::Ops;
use hookmill_queue::{KafkaAdmin, KafkaSettings, Queue, TopicPlan};
use hookmill_store::{Connection, CqlSettings, Store};

use crate::settings::{Settings, read_secret, read_text};

const DEFAULT_PARTITIONS: u16 = 32;

/// Whether what is missing may be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prepare {
    Nothing,
    /// The embedded back end's folder, but nothing on a cluster.
    Folder,
    Everything,
}

/// The back ends, reached but not yet checked.
pub struct Reached {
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
    pub kafka: Option<KafkaSettings>,
}

/// Makes a folder and its SQLite files so that only their owner can read them, even inside a folder that others can.
pub fn make_private(folder: &Path, files: &[&str]) -> anyhow::Result<()> {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if folder.read_dir()?.next().is_none() {
            // A mounted volume may belong to someone else. Its files are private all the same.
            drop(std::fs::set_permissions(folder, Permissions::from_mode(0o700)));
        }
        // Closing a file that SQLite has open would release its locks, so only missing ones are touched.
        let missing = files.iter().map(|file| folder.join(file)).filter(|path| !path.exists());
        missing
            .into_iter()
            .try_for_each(|path| OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(drop))
    };
    make().with_context(|| format!("could not prepare {}", folder.display()))
}

impl Reached {
    pub async fn reach(settings: &Settings, prepare: Prepare) -> anyhow::Result<Self> {
        let Some((brokers, nodes)) = settings.cluster()? else {
            let folder = &settings.data_dir;
            if prepare != Prepare::Nothing {
                make_private(folder, &[hookmill_store::FILE, hookmill_queue::FILE])?;
            }
            ensure!(
                folder.join(hookmill_store::FILE).try_exists().with_context(|| folder.display().to_string())?,
                "there is no Hookmill data in {}: give its --data-dir, or --kafka and --scylla, or run `hookmill serve` first",
                folder.display()
            );
            return Ok(Self { connection: Connection::embedded(folder)?, kafka: None });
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
        let connection = Connection::cluster(CqlSettings { nodes, keyspace, login, ca_file, datacenter }).await?;
        Ok(Self { connection, kafka: Some(kafka) })
    }

    /// Makes what `prepare` allows, and pins the number of partitions in a new store.
    pub async fn open_store(&self, settings: &Settings, prepare: Prepare) -> anyhow::Result<Store> {
        if prepare == Prepare::Everything || prepare == Prepare::Folder && self.kafka.is_none() {
            self.connection.create_tables(settings.replication).await?;
        }
        if let Some(store) = self.connection.open().await? {
            let pinned = store.layout().partitions;
            if let Some(asked) = settings.partitions.filter(|asked| self.kafka.is_some() && *asked != pinned) {
                bail!(
                    "--partitions is {asked}, but this namespace was made with {pinned}, which cannot change: leave it out, or start a new --namespace"
                );
            }
            return Ok(store);
        }
        let partitions = match &self.kafka {
            None => 1,
            Some(kafka) => match KafkaAdmin::new(kafka.clone()).partitions().await? {
                Some(partitions) => partitions,
                None if prepare == Prepare::Everything => new_topics(settings).partitions,
                None => bail!("the topics do not exist: run `hookmill migrate`"),
            },
        };
        Ok(self.connection.pin(partitions).await?)
    }
}

pub fn new_topics(settings: &Settings) -> TopicPlan {
    TopicPlan {
        partitions: settings.partitions.unwrap_or(DEFAULT_PARTITIONS),
        replication: settings.replication,
        max_body_bytes: settings.max_body,
    }
}

impl Backends {
    pub async fn open(settings: &Settings, prepare: Prepare) -> anyhow::Result<Self> {
        let reached = Reached::reach(settings, prepare).await?;
        let store = reached.open_store(settings, prepare).await?;
        let layout = *store.layout();
        let queue = match reached.kafka.clone() {
            Some(kafka) => Queue::kafka(kafka, layout.partitions, layout.offset_base),
            None => Queue::embedded(&settings.data_dir, layout.offset_base)?,
        };
        let catalog = Catalog::load(store.clone()).await?;
        let ops = Ops::new(store.clone(), queue.clone(), catalog.clone());
        Ok(Self { store, queue, catalog, ops, kafka: reached.kafka })
    }

    /// Makes the topics if `prepare` allows, and refuses those that would break a promise.
    pub async fn check_topics(&self, settings: &Settings, prepare: Prepare) -> hookmill_queue::Result<()> {
        let Some(kafka) = self.kafka.clone() else { return Ok(()) };
        let (admin, plan) =
            (KafkaAdmin::new(kafka), TopicPlan { partitions: self.queue.partitions(), ..new_topics(settings) });
        if prepare == Prepare::Everything {
            admin.create_topics(plan).await?;
        }
        admin.check_topics(plan).await
    }
}
