//! Two blocking requests about consumer groups that the rdkafka crate does not wrap.
//!
//! The crate's `fetch_group_list` sees no members in a group that uses `group.protocol=consumer`.
#![expect(unsafe_code, reason = "librdkafka's own functions are the only way to make these requests")]

use std::ffi::{CStr, CString};
use std::ptr;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;

use super::REQUEST_TIMEOUT;

/// Owns a librdkafka result event. Pointers into the event are valid only while this lives.
struct Answer(*mut native::rd_kafka_event_t);

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: the event is not null, and nothing else destroys it.
        unsafe { native::rd_kafka_event_destroy(self.0) }
    }
}

fn check(code: RDKafkaRespErr) -> KafkaResult<()> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::AdminOp(code)),
    }
}

/// Makes an admin request and waits for its result. `send` gets the client, the options and the result queue.
fn request<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    send: impl FnOnce(*mut native::rd_kafka_t, *const native::rd_kafka_AdminOptions_t, *mut native::rd_kafka_queue_t),
) -> KafkaResult<Answer> {
    let (client, timeout_ms) = (client.client().native_ptr(), REQUEST_TIMEOUT.as_millis() as i32);
    // SAFETY: the client outlives this call, and the options and the queue are destroyed once, after their last use.
    unsafe {
        let options = native::rd_kafka_AdminOptions_new(client, native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        native::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        let queue = native::rd_kafka_queue_new(client);
        send(client, options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        native::rd_kafka_queue_destroy(queue);
        native::rd_kafka_AdminOptions_destroy(options);
        if event.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }
        let answer = Answer(event);
        check(native::rd_kafka_event_error(event)).map(|()| answer)
    }
}

/// The client ids of a group's members.
pub fn members<C: ConsumerContext>(client: &BaseConsumer<C>, group: &str) -> KafkaResult<Vec<String>> {
    let group = CString::new(group)?;
    // SAFETY: the request copies the name. An answer with no error has one description, which lives as long as it.
    unsafe {
        let answer = request(client, |client, options, queue| {
            native::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue)
        })?;
        let result = native::rd_kafka_event_DescribeConsumerGroups_result(answer.0);
        let described = *native::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut 0);
        match check(native::rd_kafka_error_code(native::rd_kafka_ConsumerGroupDescription_error(described))) {
            Err(KafkaError::AdminOp(RDKafkaErrorCode::GroupIdNotFound)) => return Ok(Vec::new()),
            checked => checked?,
        }
        let client_id = |at| {
            let member = native::rd_kafka_ConsumerGroupDescription_member(described, at);
            CStr::from_ptr(native::rd_kafka_MemberDescription_client_id(member)).to_string_lossy().into_owned()
        };
        Ok((0..native::rd_kafka_ConsumerGroupDescription_member_count(described)).map(client_id).collect())
    }
}

/// Fetches any group's committed offsets for the partitions of one topic, indexed by partition number.
pub fn commits<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    group: &str,
    partitions: &TopicPartitionList,
) -> KafkaResult<Vec<Option<i64>>> {
    let (group, mut offsets) = (CString::new(group)?, vec![None; partitions.count()]);
    // SAFETY: the request copies what it is given. An answer with no error has one result, which lives as long as it.
    unsafe {
        let answer = request(client, |client, options, queue| {
            let mut asked = native::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
            native::rd_kafka_ListConsumerGroupOffsets(client, &raw mut asked, 1, options, queue);
            native::rd_kafka_ListConsumerGroupOffsets_destroy(asked);
        })?;
        let result = native::rd_kafka_event_ListConsumerGroupOffsets_result(answer.0);
        let found = *native::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut 0);
        check(native::rd_kafka_error_code(native::rd_kafka_group_result_error(found)))?;
        if let Some(list) = native::rd_kafka_group_result_partitions(found).as_ref().filter(|list| list.cnt > 0) {
            for element in std::slice::from_raw_parts(list.elems, list.cnt as usize) {
                if let Some(offset) = offsets.get_mut(element.partition as usize) {
                    *offset = Some(element.offset).filter(|offset| *offset >= 0);
                }
            }
        }
    }
    Ok(offsets)
}
