//! An incident: every delivery dies on an outdated filter, and the operator looks, tries a fix and replays.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::end_to_end::in_one_process;
use super::event_api::{run_alone, run_and_drain};
use super::traffic::Traffic;
use super::{Site, archive, compare_growth, console};
use crate::hookmill::{APP, Finished, Hookmill};
use crate::ledger::Serial;
use crate::pipeline::Pipeline;
use crate::report::{Row, Sheet, Target};
use crate::workload::{FILTER, ORDERS_FILTER, OUTDATED_FILTER};

const LIST: &str = "List, a page of 50";
const GROUPS: &str = "Groups";
/// The rows whose cost may at most double with ten times the letters.
const BOUNDED: [&str; 4] = [LIST, GROUPS, "Console `/letters`", "Console `/groups`"];

pub fn run(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let healthy = in_one_process(site, sheet, "The pipeline, with the mended filter", &site.traffic(FILTER, 40_000));
    let incidents = site.sizes(100_000).into_iter().map(|count| incident(site, sheet, count, &healthy));
    let by_size = incidents.collect::<Result<Vec<_>>>()?;
    let target = |name: &str| {
        if BOUNDED.iter().any(|page| name.starts_with(page)) { Target::AtMost(2.0) } else { Target::None }
    };
    compare_growth(sheet, &by_size, target);
    behind_closed_letters(site, sheet)
}

/// Times a list before and after all but the oldest letters are discarded.
fn behind_closed_letters(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let traffic = site.traffic(OUTDATED_FILTER, 100_000);
    let hookmill = site.hookmill(&traffic.workload)?;
    let (server, drain) = (hookmill.serve()?, hookmill.drainer()?);
    traffic.warm_up(&hookmill)?;
    drain(&server)?;
    let since = format!("{:.3}", jiff::Timestamp::now());
    traffic.send(&hookmill)?;
    drain(&server)?;
    let list = |name: &str| repeat(name, &hookmill, &desk("list", &["--limit", "50"]), check_not_empty);
    let open = sheet.record("List, with all letters open", list);
    hookmill.run(&desk("discard", &["--since", &since, "--yes"]))?;
    let closed = sheet.record("List, behind closed letters", list);
    sheet.compare(
        "List behind closed letters: median, to that before",
        closed.p50_millis,
        open.p50_millis,
        Target::AtMost(1.5),
    );
    Ok(())
}

fn check_not_empty(letters: &[Value]) -> Result<()> {
    ensure!(!letters.is_empty(), "the list is empty");
    Ok(())
}

fn desk<'a>(verb: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["dead-letters", verb, "--app", APP, "--json"], flags].concat()
}

fn incident(site: &Site, sheet: &mut Sheet, count: usize, healthy: &Row) -> Result<Vec<Row>> {
    let traffic = Traffic::without_warm_up(OUTDATED_FILTER, site.bench.options.seed, count);
    let hookmill = site.hookmill(&traffic.workload)?;
    let server = hookmill.serve()?;
    let drain = hookmill.drainer()?;
    let (replies, usage) = site.measure(&server, || {
        let replies = traffic.send(&hookmill)?;
        drain(&server).map(|()| replies)
    })?;
    let dead = replies.accepted.len();
    let name = |what: &str| format!("{what} ({count} letters)");
    let mut rows = vec![sheet.record(&name("HTTP to dead letter"), |name| Ok(traffic.row(name, &replies, &usage)))];

    rows.push(
        sheet.record(&name(LIST), |name| repeat(name, &hookmill, &desk("list", &["--limit", "50"]), check_not_empty)),
    );
    rows.push(sheet.record(&name(GROUPS), |name| {
        repeat(name, &hookmill, &desk("groups", &[]), |groups| {
            let counted: u64 = groups.iter().filter_map(|group| group["count"].as_u64()).sum();
            ensure!(counted == dead as u64, "the groups count {counted} of {dead} letters");
            Ok(())
        })
    }));
    rows.push(sheet.record(&name("Status"), |name| {
        repeat(name, &hookmill, &["status", "--json"], |stages| {
            ensure!(stages.iter().any(|stage| stage["stage"] == "sink"), "the status leaves out the sink");
            Ok(())
        })
    }));
    rows.push(sheet.record(&name("Search"), |name| {
        let needle = Serial(replies.accepted[dead / 2]).to_string();
        let (finished, usage) = run_alone(site, &hookmill, &desk("list", &["--contains", &needle]))?;
        let hits = finished.json_lines()?.len();
        ensure!(hits == 1, "the search found {hits} letters, not one");
        Ok(Row::throughput(name, dead, &usage))
    }));
    let preview = sheet.record(&name("Preview"), |name| {
        let mended = hookmill.file("mended.jq", ORDERS_FILTER)?;
        let (finished, usage) = run_alone(site, &hookmill, &desk("preview", &["--filter", &mended]))?;
        check_recovered(&finished, dead)?;
        Ok(Row::throughput(name, dead, &usage))
    });
    let pages = console::time_pages(sheet, &server[0], name);

    let replay = sheet.record(&name("Replay"), |name| {
        hookmill.put_filter(ORDERS_FILTER)?;
        let (finished, usage) = run_and_drain(site, &hookmill, &server, &desk("replay", &["--yes"]))?;
        check_recovered(&finished, dead)?;
        traffic.check(&hookmill.stored()?, &[&replies])?;
        Ok(Row::throughput(name, dead, &usage))
    });
    let ratio = format!("{}: rate, to the pipeline's", replay.name);
    sheet.compare(&ratio, replay.per_second, healthy.per_second, Target::AtLeast(0.5));
    rows.extend([replay.processes.last().cloned().unwrap_or_default(), replay.clone(), preview.clone()]);
    rows.push(
        sheet
            .record(&name("Audit"), |name| Ok(Row::throughput(name, dead, &run_alone(site, &hookmill, &["audit"])?.1))),
    );
    let archive = archive::run(site, sheet, &hookmill, &server, dead, [&preview, &replay])?;
    Ok([rows, pages, archive].concat())
}

/// Times a quick command several times, start included, and has `check` read each output.
pub(super) fn repeat(
    name: &str,
    hookmill: &Hookmill,
    words: &[&str],
    check: impl Fn(&[Value]) -> Result<()>,
) -> Result<Row> {
    let timings = (0..3).map(|_| {
        let finished = hookmill.run(words)?;
        check(&finished.json_lines()?).map(|()| finished.elapsed)
    });
    Ok(Row::timings(name, &timings.collect::<Result<Vec<_>>>()?))
}

fn check_recovered(finished: &Finished, dead: usize) -> Result<()> {
    let totals = finished.json_lines()?.pop().context("the command printed nothing")?;
    ensure!(totals["recovered"] == dead && totals["stillDead"] == 0, "{dead} letters should recover, but: {totals}");
    Ok(())
}
