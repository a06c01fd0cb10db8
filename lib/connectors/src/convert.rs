//! From deliveries to events: the one path that the workers, `connector try` and a preview share.

use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hookmill_proto::{ConnectorError, Delivery, Reason};

use crate::body::Input;
use crate::body::compression::inflated;
use crate::filter::{CpuBudget, Filters, Job, lines};
use crate::ids::IdFormat;
use crate::items::{Conversion, Items, MAX_ITEMS};
use crate::mapping::Steps;
use crate::provider::registry::builtin_of;

/// Converts deliveries. It owns the process that filters run in, which starts when the first one is needed.
#[derive(Default)]
pub struct Converter {
    filters: Filters,
    pub ids: IdFormat,
}

/// A step ends once its inflated bodies and its events take this much.
const STEP_BYTES: usize = 8 << 20;

/// A delivery, and the filter or provider's file that is installed for it, if any.
pub type DeliveryAndFilter<'a> = (&'a Delivery, Option<&'a str>);

impl Converter {
    /// Converts one delivery, with all the time that a filter is allowed.
    ///
    /// This blocks. An error is an outage, never a dead letter: the filter process could not be started, or was killed
    /// from outside. The call can be repeated.
    pub fn convert_one(&mut self, delivery: &Delivery, filter: Option<&str>) -> io::Result<Conversion> {
        Ok(self.convert(&[(delivery, filter)])?.remove(0))
    }

    /// Like `convert_one`, but converts as many jobs from the front as fit in bounded memory, and at least one.
    pub fn convert(&mut self, jobs: &[DeliveryAndFilter<'_>]) -> io::Result<Vec<Conversion>> {
        Ok(self.convert_within(jobs, None)?.into_iter().flatten().collect())
    }

    /// Runs a filter on JSON texts, and gives for each its outputs, one a line. It blocks and fails as `convert_one`
    /// does.
    pub fn reshape(
        &mut self,
        source: &str,
        inputs: Vec<bytes::Bytes>,
    ) -> io::Result<Vec<Result<Vec<u8>, ConnectorError>>> {
        let deliveries = Vec::from_iter(inputs.into_iter().map(|body| Delivery { body, ..Delivery::default() }));
        let jobs = Vec::from_iter(deliveries.iter().map(|delivery| Job {
            position: 0,
            delivery,
            source,
            input: String::from_utf8_lossy(&delivery.body),
            has_lines: false,
        }));
        let mut results = Vec::new();
        self.filters.run(&jobs, None, |_, outputs| {
            results.extend(outputs.map(|outputs| outputs.map(<[u8]>::to_vec)));
            ControlFlow::Continue(())
        })?;
        Ok(results)
    }

    /// Like `convert`, but the result is None for a delivery whose filter has exceeded `budget`.
    pub fn convert_within(
        &mut self,
        jobs: &[DeliveryAndFilter<'_>],
        budget: Option<&mut CpuBudget>,
    ) -> io::Result<Vec<Option<Conversion>>> {
        let mut bytes = 0;
        let fitting = jobs.iter().take_while(|(delivery, _)| {
            let before = bytes;
            bytes += delivery.inflated_bytes as usize;
            before < STEP_BYTES
        });
        let jobs = Vec::from_iter(fitting.map(|(delivery, source)| (inflated(delivery), *source)));

        // A batch has few different connectors, and reading a provider's file for each delivery would be slow.
        let (mut keys, mut known) = (Vec::new(), Vec::new());
        let chosen = Vec::from_iter(jobs.iter().map(|(delivery, source)| {
            let key = (&delivery.connector, delivery.filter_is_connector, source.map(std::ptr::from_ref));
            keys.iter().position(|found| *found == key).unwrap_or_else(|| {
                keys.push(key);
                known.push(Steps::of(&delivery.connector, builtin_of(delivery), *source));
                known.len() - 1
            })
        }));
        let steps_at = |position: usize| known[chosen[position]].as_ref().map_err(ConnectorError::clone);

        let (mut conversions, mut filtered, mut bytes, ids) = (Vec::with_capacity(jobs.len()), Vec::new(), 0, self.ids);
        for (position, (delivery, _)) in jobs.iter().enumerate() {
            let conversion = contained(delivery, || {
                let (steps, body) = (steps_at(position)?, Input::of(delivery)?);
                let Some(source) = &steps.filter else { return convert_unfiltered(steps, delivery, &body, ids) };
                let (input, has_lines) = match body.lines() {
                    // Reading one line past the item limit is enough to have the delivery refused.
                    Some(each) => {
                        (lines::join(each.take(MAX_ITEMS as usize + 1).map(|line| line.checked_json())).into(), true)
                    }
                    None => (body.as_json()?, false),
                };
                filtered.push(Job { position, delivery, source, input, has_lines });
                Ok(Conversion::default())
            });
            bytes += conversion.bytes();
            conversions.push(Some(conversion));
            if bytes > STEP_BYTES {
                break;
            }
        }
        let done = self.filters.run(&filtered, budget, |job, outputs| {
            let conversion = outputs.map(|outputs| {
                contained(job.delivery, || convert_outputs(steps_at(job.position)?, job.delivery, outputs?, ids))
            });
            bytes += conversion.as_ref().map_or(0, Conversion::bytes);
            conversions[job.position] = conversion.map(|conversion| naming_the_filter(job.delivery, conversion));
            if bytes > 2 * STEP_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        conversions.truncate(filtered.get(done).map_or(usize::MAX, |undone| undone.position));
        Ok(conversions)
    }
}

/// Adds the filter's version to each error. For a built-in connector the message names the filter too, since nothing
/// else would show that one ran.
fn naming_the_filter(delivery: &Delivery, mut conversion: Conversion) -> Conversion {
    let Delivery { connector, filter_version, .. } = delivery;
    for error in &mut conversion.errors {
        error.filter_version = *filter_version;
        if *filter_version > 0 && builtin_of(delivery).is_some() {
            error.message += &format!(" (with version {filter_version} of the filter {connector})");
        }
    }
    conversion
}

/// The body as the JSON text that a filter would get. `None` if it cannot be read.
pub fn readable_body(delivery: &Delivery) -> Option<String> {
    Some(Input::of(&inflated(delivery)).ok()?.as_json().ok()?.into_owned())
}

/// Turns any error or panic in `convert` into a failure of this delivery alone.
fn contained(delivery: &Delivery, convert: impl FnOnce() -> Result<Conversion, ConnectorError>) -> Conversion {
    catch_unwind(AssertUnwindSafe(convert))
        .unwrap_or_else(|_| Err(ConnectorError::new(Reason::Internal, "", "the connector panicked, which is a bug")))
        .unwrap_or_else(|error| Conversion::failed(delivery, error))
}

fn convert_unfiltered(
    steps: &Steps<'_>,
    delivery: &Delivery,
    input: &Input<'_>,
    ids: IdFormat,
) -> Result<Conversion, ConnectorError> {
    let (connector, mut items) = (steps.connector(), Items::new(delivery, false, ids));
    match connector.takes_lines().then(|| input.lines()).flatten() {
        Some(mut lines) => lines.try_for_each(|line| {
            connector.convert(&line, &mut items).or_else(|error| items.fail_next(line.locate(error)))
        })?,
        None => connector.convert(input, &mut items)?,
    }
    items.finish()
}

/// `outputs` has one line for each output of the delivery's filter.
fn convert_outputs(
    steps: &Steps<'_>,
    delivery: &Delivery,
    outputs: &[u8],
    ids: IdFormat,
) -> Result<Conversion, ConnectorError> {
    let (input, mut items, mut start) = (Input::of(delivery)?, Items::new(delivery, true, ids), 0);
    for end in memchr::memchr_iter(b'\n', outputs) {
        let is_sole = start == 0 && end + 1 == outputs.len();
        let converted = match lines::read(&outputs[std::mem::replace(&mut start, end + 1)..end]) {
            Ok(b"null") => items.advance(),
            output => output.and_then(|output| steps.connector().convert(&input.repaired_to(output), &mut items)),
        };
        converted.or_else(|error| if is_sole { Err(error) } else { items.fail_next(error) })?;
    }
    items.finish()
}
