//! The list of scenarios, and what they share. Counts in this folder are those at `--scale 1`.

mod archive;
mod console;
mod dead_letters;
mod disk;
mod end_to_end;
mod event_api;
mod feed;
mod neighbours;
mod queries;
mod stages;
mod start;
mod traffic;

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Context, Result};

use self::traffic::Traffic;
use crate::bento::{self, Bento};
use crate::cluster::Cluster;
use crate::hookmill::{self, Backend, Hookmill};
use crate::meter::{self, Usage};
use crate::pipeline::Pipeline;
use crate::process::Server;
use crate::report::{Row, Sheet, Target};
use crate::workload::{self, Workload};
use crate::{Options, wait};

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    backends: &'static [Backend],
    run: fn(&Site, &mut Sheet) -> Result<()>,
}

impl Scenario {
    fn run_once(&self, site: &Site, backend: Backend) -> Sheet {
        let (mut sheet, started) = (Sheet::new(self.name, self.title, backend), Instant::now());
        if let Err(error) = (self.run)(site, &mut sheet) {
            sheet.failures.push(format!("{error:#}"));
        }
        Sheet { seconds: started.elapsed().as_secs_f64(), ..sheet }
    }
}

const CLUSTER: &[Backend] = &[Backend::Cluster];
const EMBEDDED: &[Backend] = &[Backend::Embedded];
const BOTH: &[Backend] = &[Backend::Cluster, Backend::Embedded];

const fn scenario(
    name: &'static str,
    title: &'static str,
    backends: &'static [Backend],
    run: fn(&Site, &mut Sheet) -> Result<()>,
) -> Scenario {
    Scenario { name, title, backends, run }
}

pub const SCENARIOS: &[Scenario] = &[
    scenario("http-kafka", "HTTP to Kafka", CLUSTER, stages::gateway),
    scenario("lone-sender", "HTTP to Kafka, one sender at a time", CLUSTER, stages::lone_sender),
    scenario("converter", "The converter alone, on a backlog", CLUSTER, stages::converter),
    scenario("sink", "The sink alone, on a backlog", CLUSTER, stages::sink),
    scenario("segment", "HTTP to stored row: Segment tracks of 700 bytes", CLUSTER, end_to_end::segment),
    scenario("github", "HTTP to stored row: signed GitHub deliveries of 8 KB", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::GITHUB, 40_000, 2.5)
    }),
    scenario("sendgrid", "HTTP to stored row: SendGrid batches of 1,000", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::SENDGRID, 300, 2.5)
    }),
    scenario("mailchimp", "HTTP to stored row: Mailchimp forms", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::MAILCHIMP, 160_000, 2.5)
    }),
    scenario("small-apps", "HTTP to stored row: 500 small apps", CLUSTER, |site, sheet| {
        let apps = site.scaled(workload::SMALL_APPS.apps).min(workload::SMALL_APPS.apps);
        end_to_end::beside_bento(site, sheet, workload::SMALL_APPS.with_apps(apps), 160_000, 2.5)
    }),
    scenario("scattered-times", "HTTP to stored row: times scattered over ten years", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::SCATTERED_TIMES, 160_000, 2.5)
    }),
    scenario("filter", "HTTP to stored row: a jq filter", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::FILTER, 160_000, 1.0)
    }),
    scenario("provider-file", "HTTP to stored row: a provider's file, signed", CLUSTER, |site, sheet| {
        end_to_end::beside_bento(site, sheet, workload::PROVIDER_FILE, 160_000, 2.5)
    }),
    scenario("forwarding", "The forwarder alone, on a backlog", CLUSTER, feed::forwarding),
    scenario("idle-destinations", "Destinations with nothing to send", BOTH, feed::idle_destinations),
    scenario("embedded", "HTTP to stored row: Segment tracks, embedded", EMBEDDED, end_to_end::embedded),
    scenario("disk", "Bytes on disk for a stored Segment track", BOTH, disk::run),
    scenario("wait", "Webhooks with wait=true", BOTH, end_to_end::waiting),
    scenario("event-api", "Single writes, batches of 50 and lookups by id", BOTH, event_api::requests),
    scenario("import-export", "Import, export, backup and restore", BOTH, event_api::import_and_export),
    scenario("queries", "Queries, one at a time", BOTH, queries::run),
    scenario("dead-letters", "Dead letters, audit, status and the console", BOTH, dead_letters::run),
    scenario("neighbours", "A quiet app's wait=true, beside a noisy one", BOTH, neighbours::run),
    scenario("start", "The start of a command and of serve", BOTH, start::run),
    scenario("scaling", "One app's load on 1, 2, 4 and 8 converters", CLUSTER, stages::scaling),
];

pub struct Bench<'a> {
    options: &'a Options,
    cluster: Option<Cluster>,
    /// Bento's rate from HTTP to Kafka, once it is known.
    yardstick: Cell<Option<f64>>,
}

impl<'a> Bench<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        Ok(Self { options, cluster: Cluster::connect(&options.cluster)?, yardstick: Cell::new(None) })
    }

    /// Runs the chosen scenarios, whether or not earlier ones fail.
    pub fn run(&self, mut report: impl FnMut(Sheet)) {
        let options = self.options;
        let mut warm = options.no_warm_up;
        for scenario in SCENARIOS.iter().filter(|it| options.only.is_empty() || options.only.contains(&it.name.into()))
        {
            for &backend in scenario.backends.iter().filter(|&&it| options.backend.is_none_or(|chosen| chosen == it)) {
                if wait::check_interrupt().is_err() {
                    return;
                }
                let Ok(site) = self.site(backend) else {
                    eprintln!("skipped {} on the cluster: set HOOKMILL_KAFKA and HOOKMILL_SCYLLA", scenario.name);
                    continue;
                };
                if backend == Backend::Cluster && !std::mem::replace(&mut warm, true) {
                    eprintln!("warming the servers");
                    end_to_end::warm_servers(&site);
                }
                eprintln!("running {} ({})", scenario.name, backend.name());
                report(Sheet::middle_of((0..options.runs.get()).map(|_| scenario.run_once(&site, backend)).collect()));
            }
        }
    }

    fn site(&self, backend: Backend) -> Result<Site<'_>> {
        let cluster = match backend {
            Backend::Cluster => Some(self.cluster.as_ref().context("there is no cluster")?),
            Backend::Embedded => None,
        };
        Ok(Site { bench: self, cluster })
    }
}

/// One back end, as a scenario uses it.
pub struct Site<'a> {
    bench: &'a Bench<'a>,
    cluster: Option<&'a Cluster>,
}

impl Site<'_> {
    fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.bench.options.scale) as usize).max(2)
    }

    /// The usual size, and with `--large` ten times that.
    fn sizes(&self, count: usize) -> Vec<usize> {
        let usual = self.scaled(count);
        if self.bench.options.large { vec![usual, usual * 10] } else { vec![usual] }
    }

    fn traffic(&self, workload: Workload, requests: usize) -> Traffic {
        Traffic::new(workload, self.bench.options.seed, self.scaled(requests))
    }

    fn hookmill(&self, workload: &Workload) -> Result<Hookmill<'_>> {
        Hookmill::install(&self.bench.options.hookmill, self.cluster, workload)
    }

    /// Measures Bento, where there is one.
    fn on_bento(&self, sheet: &mut Sheet, traffic: &Traffic, measure: Measure) -> Row {
        let Some((binary, cluster)) = self.bench.options.bento.as_ref().zip(self.cluster) else {
            return Row::default();
        };
        sheet.record(bento::NAME, |name| {
            measure(self, name, &Bento::install(binary, cluster, &traffic.workload)?, traffic)
        })
    }

    /// Measures both systems in the same way. Hookmill's row is the first of the two returned.
    fn on_both(&self, sheet: &mut Sheet, traffic: &Traffic, measure: Measure) -> (Row, Row) {
        let ours =
            sheet.record(hookmill::NAME, |name| measure(self, name, &self.hookmill(&traffic.workload)?, traffic));
        (ours, self.on_bento(sheet, traffic, measure))
    }

    fn measure<T>(&self, servers: &[Server], work: impl FnOnce() -> Result<T>) -> Result<(T, Usage)> {
        meter::measure(servers, self.cluster.map(|cluster| &cluster.options), work)
    }

    /// PredictionIO is not run. Its rate is taken to be `share` of Bento's from HTTP to Kafka, as it once measured.
    /// The targets are for the embedded back end.
    fn compare_to_predictionio(&self, sheet: &mut Sheet, row: &Row, share: f64, target: f64) {
        let bench = self.bench;
        if let (None, Ok(site)) = (bench.yardstick.get(), bench.site(Backend::Cluster)) {
            let first_new = sheet.rows.len();
            stages::measure_yardstick(&site, sheet);
            sheet.rows[first_new..].iter_mut().for_each(|row| row.name += ", HTTP to Kafka (the yardstick)");
        }
        let name = format!("{}: rate to PredictionIO's (an estimate: {share} × the yardstick)", row.name);
        let target = if self.cluster.is_none() { Target::AtLeast(target) } else { Target::None };
        sheet.compare(&name, row.per_second, bench.yardstick.get().map(|rate| rate * share), target);
    }
}

/// A measurement that suits either system. It gets the name for its row.
type Measure = fn(&Site, &str, &dyn Pipeline, &Traffic) -> Result<Row>;

fn compare_rates(sheet: &mut Sheet, ours: &Row, theirs: &Row, target: f64) {
    sheet.compare("Rate, to Bento's", ours.per_second, theirs.per_second, Target::AtLeast(target));
}

/// Compares rows of ten times the usual size with their twins. `target` gives each row's limit, by its name.
fn compare_growth(sheet: &mut Sheet, by_size: &[Vec<Row>], target: fn(&str) -> Target) {
    let [usual, large] = by_size else { return };
    for (usual, large) in usual.iter().zip(large) {
        let name = |figure| format!("{}: {figure}, to that at a tenth of the size", large.name);
        sheet.compare(&name("median"), large.p50_millis, usual.p50_millis, target(&large.name));
        sheet.compare(&name("rate"), large.per_second, usual.per_second, Target::None);
        sheet.compare(&name("memory"), large.peak_megabytes, usual.peak_megabytes, Target::None);
    }
}
