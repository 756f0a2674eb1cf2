//! The broker's reasons, as the protocol's error codes. The code decides whether a client tries again.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use stylus_broker::store::{Refusal, Rule};
use stylus_client::Error;

const MESSAGE_CHARS: usize = 400;

/// Why a part of a request failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub error: ResponseError,
    pub message: String,
}

impl Fault {
    /// The message is cut short, since it may quote the client.
    pub fn new(error: ResponseError, message: impl AsRef<str>) -> Self {
        Self { error, message: message.as_ref().chars().take(MESSAGE_CHARS).collect() }
    }

    pub fn no_topic() -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, "the broker has no such topic or partition")
    }

    /// librdkafka retries any other answer to its search for a transaction coordinator until it times out.
    pub fn no_transactions() -> Self {
        let message = "this broker does not support transactions; leave `transactional.id` unset";
        Self::new(ResponseError::TransactionalIdAuthorizationFailed, message)
    }

    pub fn code(&self) -> i16 {
        self.error.code()
    }
}

/// The `error_code` and `error_message` of a result.
pub fn fields<T>(result: &Result<T, Fault>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |fault| (fault.code(), Some(fault.message.clone().into())))
}

/// The `error_code` of a result.
pub fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let (rule, message) = match refusal {
            Refusal::Breaks(rule, message) => (rule, message),
            Refusal::Other(error) => return error.into(),
        };
        let error = match rule {
            Rule::ValidName => ResponseError::InvalidTopicException,
            Rule::NewName => ResponseError::TopicAlreadyExists,
            Rule::PartitionCount => ResponseError::InvalidPartitions,
            Rule::Ownership => ResponseError::TopicAuthorizationFailed,
            Rule::Readers | Rule::Capacity => ResponseError::PolicyViolation,
            Rule::ValidBatch => ResponseError::InvalidRecord,
            Rule::Sequence => ResponseError::OutOfOrderSequenceNumber,
            Rule::SenderEpoch => ResponseError::InvalidProducerEpoch,
        };
        Self::new(error, message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error {
            // Of what the listener asks, the only other thing that the store refuses is a missing partition.
            Error::NoStream(_) | Error::Refused(_) => ResponseError::UnknownTopicOrPartition,
            Error::Expired { .. } | Error::PastEnd { .. } => ResponseError::OffsetOutOfRange,
            Error::Damaged(_) | Error::Lost { .. } => ResponseError::CorruptMessage,
            Error::Full(_) => ResponseError::KafkaStorageError,
            // The one code that clients take to mean "perhaps done".
            Error::Failed(_) => ResponseError::RequestTimedOut,
            _ => ResponseError::UnknownServerError,
        };
        Self::new(code, error.to_string())
    }
}
