//! SASL/PLAIN, whose password is a token. Until it is done, a client can ask only which versions there are.

use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use stylus_broker::gate::{GREETING_BYTES, Tokens};
use stylus_client::access::Right;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::api::cluster;
use crate::wire::{self, Checked, Envelope, invalid};

const MECHANISM: &str = "PLAIN";
const NOT_LOGGED_IN: &str = "it has not logged in; it needs SASL, the mechanism PLAIN and a token as its password";
const WRONG_TOKEN: &str = "the password is not a token of this broker";

/// What the client may do. The caller sets the time limit.
pub async fn log_in(
    tokens: &Tokens,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Right> {
    let mut has_mechanism = false;
    loop {
        let Checked { envelope, body, .. } = wire::check(read(from).await?)?;
        match (envelope.key, body) {
            (_, None) => reply(to, Envelope { version: 0, ..envelope }, &cluster::unknown_version()).await?,
            (ApiKey::ApiVersions, _) => reply(to, envelope, &cluster::versions()).await?,
            (ApiKey::SaslHandshake, Some(mut body)) if !has_mechanism => {
                let request = SaslHandshakeRequest::decode(&mut body, envelope.version).map_err(invalid)?;
                has_mechanism = request.mechanism.as_str() == MECHANISM;
                let code = if has_mechanism { 0 } else { ResponseError::UnsupportedSaslMechanism.code() };
                let response = SaslHandshakeResponse::default().with_mechanisms(vec![MECHANISM.into()]);
                reply(to, envelope, &response.with_error_code(code)).await?;
                if !has_mechanism {
                    return Err(invalid(NOT_LOGGED_IN));
                }
                // After version 0 the message comes bare, and success is an empty frame.
                if envelope.version == 0 {
                    let right = judge(tokens, &read(from).await?).ok_or_else(|| invalid(WRONG_TOKEN))?;
                    return send(to, &[0; 4]).await.map(|()| right);
                }
            }
            (ApiKey::SaslAuthenticate, Some(mut body)) if has_mechanism => {
                let request = SaslAuthenticateRequest::decode(&mut body, envelope.version).map_err(invalid)?;
                let right = judge(tokens, &request.auth_bytes);
                let mut response = SaslAuthenticateResponse::default().with_error_message(None);
                if right.is_none() {
                    response.error_code = ResponseError::SaslAuthenticationFailed.code();
                    response.error_message = Some(WRONG_TOKEN.into());
                }
                reply(to, envelope, &response).await?;
                return right.ok_or_else(|| invalid(WRONG_TOKEN));
            }
            _ => return Err(invalid(NOT_LOGGED_IN)),
        }
    }
}

/// For a client that has logged in already, or need not.
pub fn needless_handshake() -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

/// The same, for its next request.
pub fn needless_log_in() -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default().with_error_code(ResponseError::IllegalSaslState.code());
    response.with_error_message(Some("the broker has no tokens, or this connection has shown one".into()))
}

/// The message is two names, which are ignored, and the password, with a NUL between each.
fn judge(tokens: &Tokens, message: &[u8]) -> Option<Right> {
    tokens.right_of(message.splitn(3, |byte| *byte == 0).nth(2))
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let bytes = from.read_u32().await? as usize;
    if bytes > GREETING_BYTES {
        return Err(invalid(NOT_LOGGED_IN));
    }
    let mut frame = vec![0; bytes];
    from.read_exact(&mut frame).await?;
    Ok(frame.into())
}

async fn reply(to: &mut (impl AsyncWrite + Unpin), envelope: Envelope, response: &impl Encodable) -> io::Result<()> {
    send(to, &envelope.frame(response)?).await
}

async fn send(to: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    to.write_all(frame).await?;
    to.flush().await
}
