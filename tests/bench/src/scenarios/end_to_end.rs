//! From the first request to the last stored row.

use anyhow::Result;

use super::traffic::Traffic;
use super::{Site, compare_rates};
use crate::hookmill::{self, Backend};
use crate::load::Replies;
use crate::pipeline::Pipeline;
use crate::process::Server;
use crate::report::{Row, Sheet, Target};
use crate::workload::{LONE_WAITING, SEGMENT, WAITING, Workload};

/// The warm-up has to pass through every stage, so all groups have joined before the clock starts.
pub fn store(
    site: &Site,
    name: &str,
    pipeline: &dyn Pipeline,
    servers: &[Server],
    traffic: &Traffic,
) -> Result<(Row, Replies)> {
    let drain = pipeline.drainer()?;
    let warm_up = traffic.warm_up(pipeline)?;
    drain(servers)?;
    let (replies, usage) = site.measure(servers, || {
        let replies = traffic.send(pipeline)?;
        drain(servers).map(|()| replies)
    })?;
    traffic.check(&pipeline.stored()?, &[&warm_up, &replies])?;
    Ok((traffic.row(name, &replies, &usage).with_replies(&replies), replies))
}

pub fn in_one_process(site: &Site, sheet: &mut Sheet, name: &str, traffic: &Traffic) -> Row {
    sheet.record(name, |name| {
        let hookmill = site.hookmill(&traffic.workload)?;
        Ok(store(site, name, &hookmill, &hookmill.serve()?, traffic)?.0)
    })
}

fn in_three_processes(site: &Site, name: &str, pipeline: &dyn Pipeline, traffic: &Traffic) -> Result<Row> {
    Ok(store(site, name, pipeline, &pipeline.start_stages()?, traffic)?.0)
}

/// Gets the servers' hot paths compiled, so that whoever runs first does not pay for that.
pub fn warm_servers(site: &Site) {
    let mut sheet = Sheet::new("warm-up", "Warm-up", Backend::Cluster);
    let traffic = site.traffic(SEGMENT, 300_000);
    in_one_process(site, &mut sheet, hookmill::NAME, &traffic);
    site.on_bento(&mut sheet, &traffic, in_three_processes);
    sheet.failures.iter().for_each(|failure| eprintln!("the warm-up failed: {failure}"));
}

pub fn segment(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let traffic = site.traffic(SEGMENT, 300_000);
    let ours = in_one_process(site, sheet, hookmill::NAME, &traffic);
    let apart = sheet.record("Hookmill, three processes", |name| {
        in_three_processes(site, name, &site.hookmill(&traffic.workload)?, &traffic)
    });
    let theirs = site.on_bento(sheet, &traffic, in_three_processes);
    compare_rates(sheet, &ours, &theirs, 3.0);
    sheet.compare("Memory, to Bento's", ours.peak_megabytes, theirs.peak_megabytes, Target::AtMost(0.5));
    sheet.compare("Three processes: rate, to Bento's", apart.per_second, theirs.per_second, Target::AtLeast(3.0));
    sheet.compare("Bento's own CPU, to Hookmill's", theirs.cpu_micros, ours.cpu_micros, Target::AtLeast(5.0));
    sheet.compare("Three processes: memory, to Bento's", apart.peak_megabytes, theirs.peak_megabytes, Target::None);
    Ok(())
}

pub fn beside_bento(site: &Site, sheet: &mut Sheet, workload: Workload, requests: usize, target: f64) -> Result<()> {
    let traffic = site.traffic(workload, requests);
    let ours = in_one_process(site, sheet, hookmill::NAME, &traffic);
    let theirs = site.on_bento(sheet, &traffic, in_three_processes);
    compare_rates(sheet, &ours, &theirs, target);
    Ok(())
}

pub fn embedded(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let row = in_one_process(site, sheet, hookmill::NAME, &site.traffic(SEGMENT, 200_000));
    if site.bench.options.large {
        let large = in_one_process(site, sheet, "Ten times as many", &site.traffic(SEGMENT, 2_000_000));
        sheet.compare("Rate at ten times the size, to itself", large.per_second, row.per_second, Target::AtLeast(0.85));
    }
    site.compare_to_predictionio(sheet, &row, 0.10, 5.0);
    Ok(())
}

pub fn waiting(site: &Site, sheet: &mut Sheet) -> Result<()> {
    in_one_process(site, sheet, "One sender", &site.traffic(LONE_WAITING, 200));
    in_one_process(site, sheet, "256 senders", &site.traffic(WAITING, 15_000));
    Ok(())
}
