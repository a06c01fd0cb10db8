//! Reads of a filled store. Their cost should follow the size of the answer, not that of the store or its time span.

use anyhow::Result;
use serde_json::Value;

use super::event_api::{import, lookup_targets, read};
use super::{Site, compare_growth};
use crate::hookmill::events_target;
use crate::pipeline::Pipeline;
use crate::process::HTTP;
use crate::report::{Row, Sheet, Target};
use crate::workload::{EVENTS, Times};

const PAGE: usize = 20;
const EVENTS_PER_USER: usize = 10;

pub fn run(site: &Site, sheet: &mut Sheet) -> Result<()> {
    let mut by_size = Vec::new();
    for count in site.sizes(100_000) {
        let users = count.div_ceil(EVENTS_PER_USER).max(PAGE);
        let day = on_span(site, sheet, users, "a day", Times::ONE_DAY)?;
        let years = on_span(site, sheet, users, "ten years", Times::TEN_YEARS)?;
        for (day, years) in day.iter().zip(&years).skip(1) {
            sheet.compare(
                &format!("{}: median, to a day's", years.name),
                years.p50_millis,
                day.p50_millis,
                Target::None,
            );
        }
        by_size.push([day, years].concat());
    }
    compare_growth(sheet, &by_size, |_| Target::None);
    Ok(())
}

/// The first row is the import's.
fn on_span(site: &Site, sheet: &mut Sheet, users: usize, span: &str, times: Times) -> Result<Vec<Row>> {
    let hookmill = site.hookmill(&EVENTS)?;
    let server = hookmill.serve()?;
    let count = users * EVENTS_PER_USER;
    let name = |what| format!("{what}, {count} events over {span}");
    let usage = import(site, &hookmill, &server, count, times, |_, serial| (serial % users) as u64)?;
    let imported = sheet.record(&name("Import"), |name| {
        hookmill.stored()?.check(0..count)?;
        Ok(Row { processes: Vec::new(), ..Row::throughput(name, count, &usage) })
    });

    let repeats = site.scaled(200).min(users);
    let history = |at: usize| events_target(0, &format!("entityType=user&entityId=user-{}", at * users / repeats));
    let mut sample: Vec<Value> = Vec::new();
    for at in 0..repeats.div_ceil(EVENTS_PER_USER) {
        let body =
            HTTP.get(format!("http://{}{}", hookmill.address(), history(at))).call()?.into_body().read_to_vec()?;
        sample.extend(serde_json::from_slice::<Vec<Value>>(&body)?);
    }
    let queries = [
        ("First page", vec![events_target(0, ""); repeats], PAGE),
        ("Newest page", vec![events_target(0, "reversed=true"); repeats], PAGE),
        ("An entity's history", (0..repeats).map(history).collect(), EVENTS_PER_USER),
        ("Lookup by id", lookup_targets(&sample)?, 1),
    ];
    let rows = queries.map(|(what, targets, events_each)| {
        sheet.record(&name(what), |name| {
            // So few requests say nothing of CPU or memory.
            let Row { name, count, p50_millis, p99_millis, .. } =
                read(site, name, &hookmill, &server, targets, 1, events_each)?;
            Ok(Row { name, count, p50_millis, p99_millis, ..Row::default() })
        })
    });
    Ok([imported].into_iter().chain(rows).collect())
}
