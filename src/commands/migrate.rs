//! `migrate`.

use anyhow::ensure;
use hookmill_queue::{FolderLock, Group, KafkaAdmin};
use serde_json::json;

use super::Context;
use crate::backends::{Backends, Prepare, Reached, new_topics};

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Migrate {
    /// Change nothing: print the CQL and the Kafka commands, for whoever has the right to run them
    #[arg(long)]
    print: bool,
    /// Change nothing: exit 1, with the fix, unless the topics and the schema are fit
    #[arg(long)]
    check: bool,
    /// Go on after a topic was recreated or truncated. Stop every stage first
    #[arg(long)]
    accept_loss: bool,
}

impl Migrate {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { settings, out, .. } = context;
        if self.print {
            ensure!(settings.cluster()?.is_some(), "--print is for a cluster: the embedded back end prepares itself");
            let Reached { connection, kafka } = Reached::reach(settings, Prepare::Nothing).await?;
            let mut lines = connection.schema(settings.replication).await?;
            if let Some(kafka) = kafka {
                // As comments, so that the whole output can go to cqlsh.
                lines.extend(
                    KafkaAdmin::new(kafka)
                        .commands(new_topics(settings))
                        .await?
                        .iter()
                        .map(|command| format!("-- {command}")),
                );
            }
            return Ok(out.raw((lines.join("\n") + "\n").as_bytes())?);
        }

        let prepare = if self.check { Prepare::Nothing } else { Prepare::Everything };
        let mut backends = Backends::open(settings, prepare).await?;
        backends.check_topics(settings, prepare).await?;
        if self.accept_loss && backends.ops.check_continuity().await.is_err() {
            for group in Group::ALL {
                ensure!(
                    backends.queue.workers(group).await? == 0,
                    "a {} is still running: stop every stage first",
                    group.name()
                );
            }
            let _lock = backends.kafka.is_none().then(|| FolderLock::take(&settings.data_dir)).transpose()?;
            context.confirm("Records are lost, and stats may count again those that the topics still hold. Go on?")?;
            backends.store.rebase_offsets().await?;
            backends = Backends::open(settings, prepare).await?;
        }
        backends.ops.check_continuity().await?;
        let layout = backends.store.layout();
        let sentence = format!("The topics and the schema (version {}) are ready.", layout.schema);
        Ok(out.result(sentence, &json!({ "schema": layout.schema, "partitions": layout.partitions }))?)
    }
}
