//! Look-ups as HTTP answers.

use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde_json::json;

use super::request::Request;
use super::{Fault, Keys};
use crate::connect::Link;

/// Answers a GET under `/keys`. `log` is None until it is open.
pub(crate) async fn answer(keys: Option<&Keys>, log: Option<Link>, uri: &Uri) -> Response {
    let rows = async {
        let elsewhere = "keys are served by `stylus run`, and by a `stylus broker` that has a pipeline file";
        keys.ok_or_else(|| Fault::NotFound(elsewhere.into()))?.look_up(&Request::parse(uri)?, log).await
    };
    let error = |message: String| format!("{}\n", json!({ "error": message })).into_bytes();
    let (status, body) = match rows.await {
        Ok(rows) => (StatusCode::OK, rows),
        Err(Fault::NotFound(message)) => (StatusCode::NOT_FOUND, error(message)),
        Err(Fault::BadRequest(message)) => (StatusCode::BAD_REQUEST, error(message)),
        Err(Fault::Unavailable(cause)) => (StatusCode::SERVICE_UNAVAILABLE, error(format!("{cause:#}"))),
    };
    crate::gateway::answer(status, "application/json", body)
}
