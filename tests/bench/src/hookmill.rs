//! An installation of Hookmill, driven as its users drive it: by commands and over HTTP.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::cluster::{Cluster, Namespace};
use crate::ledger::Found;
use crate::meter::{self, ProcessUsage};
use crate::pipeline::{Drainer, Pipeline, Stage, drain_groups};
use crate::process::{HTTP, Process, Server, check_all_running, free_address};
use crate::wait::{self, LONGEST_JOB};
use crate::workload::{SIGNED_KEY, SIGNING_SECRET, Setup, Workload, access_key};

pub const NAME: &str = "Hookmill";
pub const ADMIN_TOKEN: &str = "the benchmark's token";
/// The first app, and in most workloads the only one.
pub const APP: &str = "app0";
const SECRETS_KEY_FILE: &str = "secrets.key";
/// 32 bytes in base64. It guards only the benchmark's own signing secret.
const SECRETS_KEY: &str = "dGhlIGtleSBvZiBIb29rbWlsbCdzIGJlbmNobWFyay4=";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cluster,
    Embedded,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Embedded => "embedded",
        }
    }
}

pub struct Hookmill<'a> {
    binary: &'a Path,
    apps: usize,
    address: SocketAddr,
    namespace: Option<Namespace<'a>>,
    folder: TempDir,
}

/// A command that has ended well.
pub struct Finished {
    pub elapsed: Duration,
    pub usage: ProcessUsage,
    output: NamedTempFile,
}

impl Finished {
    pub fn output(&self) -> Result<impl BufRead> {
        Ok(BufReader::new(self.output.reopen()?))
    }

    pub fn json_lines(&self) -> Result<Vec<Value>> {
        self.output()?.lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect()
    }
}

impl<'a> Hookmill<'a> {
    /// With no topics, tables or apps yet. Without a cluster, it is embedded.
    pub fn empty(binary: &'a Path, cluster: Option<&'a Cluster>) -> Result<Self> {
        let folder = TempDir::with_prefix("hookmill-bench-")?;
        fs::write(folder.path().join(SECRETS_KEY_FILE), SECRETS_KEY)?;
        Ok(Self { binary, apps: 0, address: free_address()?, namespace: cluster.map(Cluster::namespace), folder })
    }

    pub fn install(binary: &'a Path, cluster: Option<&'a Cluster>, workload: &Workload) -> Result<Self> {
        let hookmill = Self { apps: workload.apps, ..Self::empty(binary, cluster)? };
        hookmill.run(&["migrate"])?;
        hookmill.create_apps()?;
        let (connector, is_signed) = (workload.connector(), workload.setup.is_signed());
        if let Setup::Filter(source) | Setup::ProviderFile(source) = workload.setup {
            hookmill.put_filter(source)?;
        }
        if is_signed {
            let secret = hookmill.file("secret", SIGNING_SECRET)?;
            hookmill.run(&[
                "key",
                "new",
                APP,
                "--access-key",
                SIGNED_KEY,
                "--connector",
                connector,
                "--secret-file",
                &secret,
            ])?;
        }
        Ok(hookmill)
    }

    fn create_apps(&self) -> Result<()> {
        const AT_ONCE: usize = 8;
        for first in (0..self.apps).step_by(AT_ONCE) {
            let commands = (first..self.apps.min(first + AT_ONCE)).map(|app| {
                let (name, id, key) = (format!("app{app}"), (app + 1).to_string(), access_key(app));
                let command = self.command(&["app", "new", &name, "--id", &id, "--access-key", &key]);
                Process::spawn("app new", command, self.folder.path(), None)
            });
            for process in commands.collect::<Result<Vec<_>>>()? {
                wait::until("a new app", wait::PATIENCE, || process.has_finished())?;
            }
        }
        Ok(())
    }

    pub fn put_filter(&self, program: &str) -> Result<()> {
        self.run(&["connector", "put", "orders", &self.file("orders.jq", program)?]).map(drop)
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file that goes when the installation does, and returns its path.
    pub fn file(&self, name: &str, content: &str) -> Result<String> {
        let path = self.folder.path().join(name);
        fs::write(&path, content)?;
        Ok(path.display().to_string())
    }

    /// Other `HOOKMILL_*` variables pass through, so that a setting can be tried.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(self.binary);
        command.args(words).env("HOOKMILL_DATA_DIR", self.data_folder());
        // A variable, since a release from before this setting would refuse the flag.
        command.envs(
            self.namespace.as_ref().map(|_| ("HOOKMILL_SECRETS_KEY_FILE", self.folder.path().join(SECRETS_KEY_FILE))),
        );
        match &self.namespace {
            Some(Namespace { cluster, name }) => command.envs([
                ("HOOKMILL_KAFKA", &cluster.kafka),
                ("HOOKMILL_SCYLLA", &cluster.scylla),
                ("HOOKMILL_NAMESPACE", name),
            ]),
            None => command.env_remove("HOOKMILL_KAFKA").env_remove("HOOKMILL_SCYLLA"),
        };
        command
    }

    /// Runs a command to its end. Its memory is sampled, so a command that ends at once shows none.
    pub fn run(&self, words: &[&str]) -> Result<Finished> {
        const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
        let name = words.iter().take(2).copied().filter(|&word| word != APP).collect::<Vec<_>>().join(" ");
        let output = NamedTempFile::new_in(self.folder.path())?;
        let (cpu_before, started) = (meter::commands_cpu(), Instant::now());
        let process = Process::spawn(&name, self.command(words), self.folder.path(), Some(output.reopen()?))?;
        let (mut peak_bytes, mut sampled) = (0, started);
        while !process.has_finished()? {
            wait::check_interrupt()?;
            ensure!(started.elapsed() < LONGEST_JOB, "`{name}` did not end in {} s", LONGEST_JOB.as_secs());
            if sampled.elapsed() > SAMPLE_PERIOD {
                (peak_bytes, sampled) = (peak_bytes.max(meter::peak_bytes(process.id())), Instant::now());
            }
            // Pauses that grow with the time spent keep the error at about 1%, for short and long commands alike.
            thread::sleep((started.elapsed() / 100).min(wait::POLL_PERIOD));
        }
        let elapsed = started.elapsed();
        Ok(Finished {
            elapsed,
            usage: ProcessUsage { name, cpu: meter::commands_cpu() - cpu_before, peak_bytes },
            output,
        })
    }

    fn spawn_server(&self, verb: &str) -> Result<Server> {
        let admin = free_address()?;
        let mut command = self.command(&[verb]);
        command.env("HOOKMILL_ADMIN_TOKEN_FILE", self.file("admin.token", ADMIN_TOKEN)?);
        command.env("HOOKMILL_LISTEN", self.address.to_string()).env("HOOKMILL_ADMIN_LISTEN", admin.to_string());
        Ok(Server { process: Process::spawn(verb, command, self.folder.path(), None)?, admin, ready_path: "/readyz" })
    }

    /// All stages in one process.
    pub fn serve(&self) -> Result<[Server; 1]> {
        Ok([self.spawn_server("serve")?.ready()?])
    }

    fn list_events(&self, app: usize, query: &str) -> Result<ureq::http::Response<ureq::Body>> {
        let mut reply = HTTP.get(format!("http://{}{}", self.address, events_target(app, query))).call()?;
        let status = reply.status().as_u16();
        ensure!([200, 404].contains(&status), "GET /events.json gave {status} {}", reply.body_mut().read_to_string()?);
        Ok(reply)
    }
}

pub fn events_target(app: usize, query: &str) -> String {
    format!("/events.json?accessKey={}&{query}", access_key(app))
}

impl Pipeline for Hookmill<'_> {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn namespace(&self) -> Result<&Namespace<'_>> {
        self.namespace.as_ref().context("the embedded back end has no Kafka")
    }

    fn sink_topics(&self) -> &'static [&'static str] {
        &["events", "outcomes", "dead-letters"]
    }

    fn start(&self, stage: Stage) -> Result<Server> {
        self.spawn_server(stage.name())
    }

    fn start_forwarder(&self, receiver: &str, in_flight: usize) -> Result<Server> {
        self.run(&[
            "destination",
            "new",
            APP,
            "bench",
            "--url",
            receiver,
            "--from",
            "start",
            "--concurrency",
            &in_flight.to_string(),
        ])?;
        self.spawn_server("forwarder")
    }

    fn stored(&self) -> Result<Found> {
        let mut found = Found::default();
        for app in 0..self.apps {
            found.search(BufReader::new(self.list_events(app, "limit=-1&fresh=false")?.into_body().into_reader()))?;
        }
        Ok(found)
    }

    fn drainer(&self) -> Result<Drainer<'_>> {
        if self.namespace.is_some() {
            return drain_groups([self.converters()?, self.sinks()?]);
        }
        // A read waits for the pipeline, and says so if it gave up.
        Ok(Box::new(|servers| {
            wait::until("the embedded pipeline to drain", LONGEST_JOB, || {
                check_all_running(servers)?;
                Ok(!self.list_events(0, "limit=1")?.headers().contains_key("Hookmill-Stale"))
            })
        }))
    }
}
