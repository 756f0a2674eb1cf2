//! Reading and changing settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use stylus_broker::store::View;

use super::{Call, NODE, distinct, text};
use crate::fault::{self, Fault};
use crate::settings::{self, Changes, Setting};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// Where a setting's value comes from.
pub fn source(setting: &Setting) -> i8 {
    if setting.is_default { DEFAULT } else { SET_ON_TOPIC }
}

pub fn describe(call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let entry = |setting: Setting| {
        let (source, value) = (source(&setting), Some(text(setting.value)));
        let synonym = DescribeConfigsSynonym::default().with_name(setting.name.into()).with_value(value.clone());
        DescribeConfigsResourceResult::default()
            .with_name(setting.name.into())
            .with_value(value)
            .with_read_only(setting.is_fixed)
            .with_config_source(source)
            .with_synonyms(request.include_synonyms.then(|| synonym.with_source(source)).into_iter().collect())
            .with_config_type(setting.kind as i8)
            .with_documentation(None)
    };
    let resources = distinct(request.resources, |it| (it.resource_type, it.resource_name.clone()));
    let results = resources.into_iter().map(|resource| {
        let found = look_up(call.view(), &resource);
        let mut result = DescribeConfigsResult::default().with_resource_type(resource.resource_type);
        (result.error_code, result.error_message) = fault::fields(&found);
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_wanted = |setting: &Setting| keys.is_empty() || keys.iter().any(|key| key == setting.name);
        let entries = found.unwrap_or_default().into_iter().filter(is_wanted).map(entry);
        result.with_resource_name(resource.resource_name).with_configs(entries.collect())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn look_up(view: &View, resource: &DescribeConfigsResource) -> Result<Vec<Setting>, Fault> {
    match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => Ok(settings::of_topic(view.summary(name).ok_or_else(Fault::no_topic)?.config.retention)),
        // What has been set for all brokers.
        (BROKER, "") => Ok(Vec::new()),
        (BROKER, id) if id.parse() == Ok(NODE.0) => Ok(settings::of_broker()),
        _ => Err(Fault::new(ResponseError::InvalidRequest, format!("only topics and broker {} have settings", NODE.0))),
    }
}

/// Settings that the request leaves out go back to their defaults.
pub async fn replace(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let plans = request.resources.iter().map(|resource| {
        check_is_topic(resource.resource_type)?;
        let changes =
            resource.configs.iter().try_fold(Changes::RESET, |all, it| all.with(&it.name, it.value.as_deref()))?;
        Ok((resource.resource_name.as_str(), changes.admin()))
    });
    let results = call.administer(plans.collect(), request.validate_only).await;
    let answers = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let mut answer = alter_configs_response::AlterConfigsResourceResponse::default();
        (answer.error_code, answer.error_message) = fault::fields(&result);
        answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    AlterConfigsResponse::default().with_responses(answers.collect())
}

pub async fn amend(call: &Call, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let plans = request.resources.iter().map(|resource| {
        check_is_topic(resource.resource_type)?;
        let changes = resource.configs.iter().try_fold(Changes::default(), |all, it| match it.config_operation {
            SET => all.with(&it.name, it.value.as_deref()),
            DELETE => all.with(&it.name, None),
            _ => Err(Fault::new(ResponseError::InvalidConfig, "no list of values can be changed on this broker")),
        })?;
        Ok((resource.resource_name.as_str(), changes.admin()))
    });
    let results = call.administer(plans.collect(), request.validate_only).await;
    let answers = request.resources.into_iter().zip(results).map(|(resource, result)| {
        let mut answer = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        (answer.error_code, answer.error_message) = fault::fields(&result);
        answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn check_is_topic(resource_type: i8) -> Result<(), Fault> {
    let fixed = || Fault::new(ResponseError::InvalidRequest, "only the settings of topics can be changed");
    (resource_type == TOPIC).then_some(()).ok_or_else(fixed)
}
