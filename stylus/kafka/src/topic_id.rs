//! A topic's id, which librdkafka gives and rdkafka does not wrap.

use std::ffi::CString;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::cluster::{TIMEOUT, Trouble};

/// Some bits of the id, which Kafka draws at random each time that a topic is made. It blocks.
#[expect(unsafe_code, reason = "DescribeTopics has no safe wrapper")]
pub(crate) fn ask(asker: &BaseConsumer<Trouble>, topic: &str) -> Result<u32, Code> {
    let (name, client) = (CString::new(topic).map_err(|_| Code::InvalidTopic)?, asker.client().native_ptr());
    // SAFETY: `client` and `name` outlive the block. The request copies `topics`, and holds its own reference to `queue`.
    // Each thing made here is destroyed once, and nothing that points into `event` leaves `read`.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let queue = c::rd_kafka_queue_new(client);
        c::rd_kafka_DescribeTopics(client, topics, std::ptr::null(), queue);
        c::rd_kafka_TopicCollection_destroy(topics);
        let event = c::rd_kafka_queue_poll(queue, TIMEOUT.as_millis() as i32);
        let id = if event.is_null() { Err(Code::OperationTimedOut) } else { read(event) };
        if !event.is_null() {
            c::rd_kafka_event_destroy(event);
        }
        c::rd_kafka_queue_destroy(queue);
        id
    }
}

/// # Safety
///
/// `event` must be a live event.
#[expect(unsafe_code, reason = "DescribeTopics has no safe wrapper")]
unsafe fn read(event: *mut c::rd_kafka_event_t) -> Result<u32, Code> {
    // SAFETY: every pointer belongs to `event`, and is followed only if it is not null or its count says that it is there.
    unsafe {
        let (code, result) =
            (Code::from(c::rd_kafka_event_error(event)), c::rd_kafka_event_DescribeTopics_result(event));
        if code != Code::NoError || result.is_null() {
            return Err(code);
        }
        let mut count = 0;
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count == 0 {
            return Err(Code::BadMessage);
        }
        let error = c::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() {
            return Err(c::rd_kafka_error_code(error).into());
        }
        Ok(c::rd_kafka_Uuid_least_significant_bits(c::rd_kafka_TopicDescription_topic_id(*topics)) as u32)
    }
}
