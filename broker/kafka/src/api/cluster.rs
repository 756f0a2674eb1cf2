//! What the broker speaks, and where it is.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    ApiVersionsResponse, BrokerId, DescribeClusterRequest, DescribeClusterResponse, FindCoordinatorRequest,
    FindCoordinatorResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Call, NODE, text};
use crate::fault::{self, Fault};
use crate::wire::{APIS, Api};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const BROKER_ENDPOINTS: i8 = 1;

pub fn versions() -> ApiVersionsResponse {
    let offer = |Api { key, versions, .. }: &Api| {
        ApiVersion::default()
            .with_api_key(*key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    ApiVersionsResponse::default().with_api_keys(APIS.iter().map(offer).collect())
}

/// For a client that is newer than the broker. Sent in version 0, it tells the client which version to ask in.
pub fn unknown_version() -> ApiVersionsResponse {
    versions().with_error_code(ResponseError::UnsupportedVersion.code())
}

/// A new log is a new cluster.
pub fn id(call: &Call) -> StrBytes {
    text(format!("stylus{}", call.view().log_id()))
}

pub fn describe(call: &Call, request: &DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default().with_cluster_id(id(call));
    if request.endpoint_type != BROKER_ENDPOINTS {
        let response = response.with_error_message(Some(text("this is the endpoint of a broker")));
        return response.with_error_code(ResponseError::MismatchedEndpointType.code());
    }
    let address = &call.session.address;
    let broker = DescribeClusterBroker::default().with_broker_id(NODE);
    response
        .with_controller_id(NODE)
        .with_brokers(vec![broker.with_host(text(&address.host)).with_port(address.port.into())])
}

pub fn find_coordinator(call: &Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match request.key_type {
        GROUP_KEY => Ok(&call.session.address),
        TRANSACTION_KEY => Err(Fault::no_transactions()),
        _ => Err(Fault::new(ResponseError::InvalidRequest, "this broker coordinates only consumer groups")),
    };
    let (code, message) = fault::fields(&found);
    let (node, host, port) = found.map_or((BrokerId(-1), text(""), -1), |it| (NODE, text(&it.host), it.port.into()));
    let response = FindCoordinatorResponse::default();
    if call.version() < 4 {
        return response
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(node)
            .with_host(host)
            .with_port(port);
    }
    let one = Coordinator::default().with_error_code(code).with_error_message(message);
    let one = one.with_node_id(node).with_host(host).with_port(port);
    response.with_coordinators(request.coordinator_keys.into_iter().map(|key| one.clone().with_key(key)).collect())
}
