//! What a token's right lets a request do.

use stylus_client::Error;
use stylus_client::access::Right;
use stylus_client::message::Request;
use stylus_client::protocol::StreamConfig;

use crate::store::View;

/// The request as it may be carried out. Every client creates the streams that its file declares, so for one that
/// exists this is a mere look, which leaves its retention alone, unless an admin asks.
pub fn permit(right: Right, request: Request, view: &View) -> Result<Request, Error> {
    let needed = match &request {
        Request::Create(wanted)
            if right < Right::Admin
                && let Some(found) = view.summary(&wanted.name)
                && found.config == (StreamConfig { retention: found.config.retention, ..wanted.clone() }) =>
        {
            return Ok(Request::Stream(found.config.name));
        }
        // A node forgets the shards that a rescale has removed, and the first is never among them.
        Request::Forget(journal) if journal.partition == 0 => Right::Admin,
        _ if request.writes() => Right::Write,
        _ => Right::Read,
    };
    right.allows(needed).map(|()| request).map_err(Error::Denied)
}
