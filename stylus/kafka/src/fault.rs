//! Which failures are worth another try.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use stylus_client::Error;

/// One try at a call.
pub(crate) type Attempt<T> = Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// Another try may succeed. Holds the cause.
    Passing(String),
    Final(Error),
}

impl Fault {
    pub(crate) fn refused(why: String) -> Self {
        Self::Final(Error::Refused(why))
    }

    /// `doing` follows "cannot".
    pub(crate) fn of(doing: &str, error: &KafkaError) -> Self {
        let (code, cause) = match error {
            KafkaError::Transaction(error) => (Some(error.code()), error.string()),
            KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => {
                return Self::refused(format!("the Kafka properties do not work: {why}"));
            }
            other => {
                let code = other.rdkafka_error_code();
                (code, code.map_or_else(|| other.to_string(), |code| code.to_string()))
            }
        };
        if code.is_some_and(is_lasting) {
            return Self::refused(format!("Kafka refuses to {doing}: {cause}"));
        }
        Self::Passing(format!("cannot {doing}: {cause}"))
    }

    pub(crate) fn of_code(doing: &str, code: Code) -> Self {
        Self::of(doing, &KafkaError::Global(code))
    }
}

/// Only a person can mend these.
fn is_lasting(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidPartitions
            | Code::InvalidConfig
            | Code::PolicyViolation
            | Code::InvalidTransactionTimeout
            | Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::UnsupportedVersion
    )
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<stylus::Error> for Fault {
    fn from(error: stylus::Error) -> Self {
        Self::Final(match error {
            stylus::Error::Log(error) => error,
            stylus::Error::Refused(why) => Error::Refused(why),
            other => Error::Damaged(other.to_string()),
        })
    }
}

/// Runs one of librdkafka's blocking calls.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Attempt<T> + Send + 'static) -> Attempt<T> {
    let stopped = |cause| Fault::Final(Error::Failed(format!("a call to Kafka stopped: {cause}")));
    tokio::task::spawn_blocking(call).await.map_err(stopped)?
}
