//! The first run on a new data folder: an app, and a request to try.

use std::fs::OpenOptions;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;

use hookmill_ops::Ops;

use crate::settings::Settings;

const APP: &str = "default";
const FILE: &str = "first-run.txt";

pub async fn welcome(settings: &Settings, ops: &Ops) -> anyhow::Result<()> {
    if ops.snapshot().apps_ever().next().is_some() {
        return Ok(());
    }
    let (_, new) = ops.create_app(APP, None, None).await?;
    let (key, address) = (new.access_key.reveal(), settings.listen);
    let text = format!(
        "\nHookmill made the app `{APP}`. Its access key is shown only this once. Send a webhook:\n\n  \
         curl 'http://{address}/webhooks/segmentio.json?accessKey={key}' -H 'Content-Type: application/json' \
         -d '{{\"type\":\"track\",\"userId\":\"u1\",\"event\":\"Signed Up\"}}'\n\nRead its event:\n\n  \
         curl 'http://{address}/events.json?accessKey={key}'\n\n"
    );
    if std::io::stdout().is_terminal() {
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    }
    // Output that is not a terminal is somebody's log, where a key must not be.
    let path = settings.data_dir.join(FILE);
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?.write_all(text.as_bytes())?;
    tracing::info!(file = %path.display(), "made a first app; the file has its key and a request to try, and can be deleted");
    Ok(())
}
