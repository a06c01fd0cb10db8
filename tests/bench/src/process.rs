//! Child processes. Each is killed when dropped, and its errors come with the end of its log.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use ureq::Agent;

use crate::wait::{self, LONGEST_JOB, PATIENCE};

/// For the requests around a measurement. The timed ones go through `load`.
pub static HTTP: LazyLock<Agent> = LazyLock::new(|| {
    Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(LONGEST_JOB)).build().into()
});

/// Never the same one twice, since the process that got it may not be listening yet.
pub fn free_address() -> Result<SocketAddr> {
    static GIVEN: Mutex<BTreeSet<SocketAddr>> = Mutex::new(BTreeSet::new());
    loop {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        if GIVEN.lock().expect("no holder panics").insert(address) {
            return Ok(address);
        }
    }
}

pub struct Process {
    pub name: String,
    child: RefCell<Child>,
    log: NamedTempFile,
}

impl Process {
    /// Without an `output`, standard output joins the log.
    pub fn spawn(name: &str, mut command: Command, folder: &Path, output: Option<fs::File>) -> Result<Self> {
        let log = NamedTempFile::new_in(folder)?;
        let output = output.map_or_else(|| log.as_file().try_clone(), Ok)?;
        command.stdin(Stdio::null()).stdout(output).stderr(log.as_file().try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { name: name.to_owned(), child: RefCell::new(child), log })
    }

    pub fn id(&self) -> u32 {
        self.child.borrow().id()
    }

    /// Whether it has ended well. Ending badly is an error.
    pub fn has_finished(&self) -> Result<bool> {
        match self.child.borrow_mut().try_wait()? {
            Some(status) if !status.success() => bail!("`{}` ended with {status}: {}", self.name, self.log_tail()),
            status => Ok(status.is_some()),
        }
    }

    pub fn check_running(&self) -> Result<()> {
        ensure!(!self.has_finished()?, "`{}` ended early: {}", self.name, self.log_tail());
        Ok(())
    }

    /// Asks it to end, so that it leaves its consumer groups.
    pub fn stop(self) -> Result<()> {
        ensure!(Command::new("kill").arg(self.id().to_string()).status()?.success(), "cannot signal `{}`", self.name);
        wait::until(&format!("`{}` to stop", self.name), PATIENCE, || self.has_finished())
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read(self.log.path()).unwrap_or_default();
        String::from_utf8_lossy(&log[log.len().saturating_sub(800)..]).trim().to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        // Both fail only where the process is gone already.
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// A process that serves until it is stopped.
pub struct Server {
    pub process: Process,
    pub admin: SocketAddr,
    pub ready_path: &'static str,
}

impl Server {
    pub fn ready(self) -> Result<Self> {
        let url = format!("http://{}{}", self.admin, self.ready_path);
        wait::until(&format!("`{}` to be ready", self.process.name), PATIENCE, || {
            self.process.check_running()?;
            let probe = HTTP.get(&url).config().timeout_global(Some(Duration::from_secs(5))).build();
            Ok(probe.call().is_ok_and(|reply| reply.status().is_success()))
        })?;
        Ok(self)
    }
}

pub fn check_all_running(servers: &[Server]) -> Result<()> {
    servers.iter().try_for_each(|server| server.process.check_running())
}
