//! Finding the keys that encrypt signing secrets.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow};
use hookmill_catalog::Keyring;

use crate::settings::{Settings, read_text};

/// The name of the key file in the embedded back end's folder.
const OWN_FILE: &str = "secrets.key";

/// Loads the keys of `--secrets-key-file`, then the embedded back end's own. The latter's file is created if it is
/// missing and that setting is not given.
pub fn load(settings: &Settings) -> anyhow::Result<Keyring> {
    let own = settings.cluster()?.is_none().then(|| settings.data_dir.join(OWN_FILE));
    if let Some(own) = own.as_ref().filter(|own| settings.secrets_key_file.is_none() && !own.exists()) {
        make(own, &settings.data_dir).with_context(|| format!("could not make {}", own.display()))?;
    }
    let mut keyring = Keyring::default();
    for file in settings.secrets_key_file.iter().chain(own.as_ref().filter(|own| own.exists())) {
        keyring.add_file(&read_text(file)?).map_err(|problem| anyhow!("{}: {problem}", file.display()))?;
    }
    Ok(keyring)
}

/// The text of the embedded back end's own file. Empty if there is none.
pub fn own_keys(settings: &Settings) -> anyhow::Result<String> {
    let own = settings.data_dir.join(OWN_FILE);
    if settings.cluster()?.is_none() && own.exists() { read_text(&own) } else { Ok(String::new()) }
}

/// The file appears whole or not at all, and is on disk before anything is encrypted with it.
fn make(path: &Path, folder: &Path) -> std::io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(Keyring::random_file().as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        // Another process created the file first.
        Err(failure) if failure.error.kind() == std::io::ErrorKind::AlreadyExists => {}
        persisted => persisted.map(drop)?,
    }
    std::fs::File::open(folder)?.sync_all()
}
