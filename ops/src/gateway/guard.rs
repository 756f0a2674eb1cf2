//! Who may make a request, on every route. Pure.
//!
//! A browser sends any page's requests to loopback, and adds the credentials that its user has typed. So it takes
//! both a check of where a request comes from and one of its token.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stylus_broker::gate::Tokens;
use stylus_client::access::Right;

use super::fault::Fault;

/// Probes carry no token, and these tell nothing.
const PUBLIC: [&str; 2] = ["/healthz", "/readyz"];

pub(super) struct Guard {
    pub(super) tokens: Tokens,
    pub(super) is_loopback: bool,
    /// The names that the operator has vouched for.
    pub(super) hosts: Vec<String>,
}

impl Guard {
    pub(super) fn check(&self, request: &Parts) -> Result<(), Fault> {
        let needed = if matches!(request.method, Method::GET | Method::HEAD) { Right::Read } else { Right::Write };
        self.check_origin(request, needed).map_err(|why| Fault::new(StatusCode::FORBIDDEN, why))?;
        if needed == Right::Read && PUBLIC.contains(&request.uri.path()) {
            return Ok(());
        }
        let advice = "send a valid token, as `Authorization: Bearer TOKEN` or as the password of any user";
        let right = self.tokens.right_of(token(&request.headers).as_deref());
        let right = right.ok_or_else(|| Fault::new(StatusCode::UNAUTHORIZED, advice))?;
        right.allows(needed).map_err(|why| Fault::new(StatusCode::FORBIDDEN, why))
    }

    fn check_origin(&self, request: &Parts, needed: Right) -> Result<(), &'static str> {
        let text =
            |name: &str| request.headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase());
        let (host, origin) = (text("host").unwrap_or_default(), text("origin"));
        let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(&*host, |(name, _)| name);
        let is_vouched = |name: &str| self.hosts.iter().any(|known| known.eq_ignore_ascii_case(name));

        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest == host || is_vouched(rest));
        if origin.as_deref().is_some_and(|origin| !is_own(origin)) {
            return Err("a web page from another Origin may not use this server");
        }
        // Whoever links to the console sees nothing of it.
        let is_link =
            request.uri.path() == "/" && needed == Right::Read && text("sec-fetch-dest").as_deref() == Some("document");
        if !matches!(text("sec-fetch-site").as_deref(), None | Some("none" | "same-origin")) && !is_link {
            return Err("a web page from another site may not use this server");
        }

        // The owner of a name can point it here, and then its pages count as ours. They would have no token, though.
        let is_fixed = name == "localhost"
            || name.ends_with(".localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        // Every browser names itself, and a client that is written by hand may put any word for the host.
        let is_handmade = !name.contains('.') && origin.is_none() && text("user-agent").is_none();
        let is_exposed = self.tokens.is_open() && (self.is_loopback || (origin.is_some() && needed > Right::Read));
        if is_exposed && !(is_fixed || is_handmade || is_vouched(name)) {
            return Err("without tokens, the Host must be an IP address, localhost or a name given with --http-host");
        }
        Ok(())
    }
}

fn token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(rest.trim().into()),
        "basic" => BASE64_STANDARD.decode(rest.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Into::into),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `request` is a method, a path and headers, parted by `|`.
    fn status(guard: &Guard, request: &str) -> u16 {
        let mut parts = request.split('|');
        let (method, path) = parts.next().unwrap().split_once(' ').unwrap();
        let builder = axum::http::Request::builder().method(method).uri(path);
        let builder =
            parts.map(|it| it.split_once(": ").unwrap()).fold(builder, |it, (name, value)| it.header(name, value));
        guard.check(&builder.body(()).unwrap().into_parts().0).map_or_else(|fault| fault.status.as_u16(), |()| 200)
    }

    fn guard(tokens: &str, is_loopback: bool) -> Guard {
        Guard {
            tokens: Tokens::new(&Tokens::parse(tokens).unwrap_or_default()),
            is_loopback,
            hosts: vec!["proxy.example".into()],
        }
    }

    #[test]
    fn a_request_is_judged_by_where_it_comes_from() {
        // On loopback; beyond it with --insecure; and with a token.
        for (request, expected) in [
            ("GET /metrics", [200, 200, 200]),
            ("GET /metrics|host: here", [200, 200, 200]),
            ("POST /streams/a|host: [::1]:9|origin: http://[::1]:9|sec-fetch-site: same-origin", [200, 200, 200]),
            ("POST /streams/a|host: LocalHost:9|origin: https://localhost:9", [200, 200, 200]),
            ("POST /streams/a|host: proxy.example:9|origin: https://proxy.example:9", [200, 200, 200]),
            ("POST /streams/a|host: 127.0.0.1:9|origin: https://proxy.example", [200, 200, 200]),
            ("GET /|host: 127.0.0.1:9|sec-fetch-site: cross-site|sec-fetch-dest: document", [200, 200, 200]),
            ("GET /|host: 127.0.0.1:9|sec-fetch-site: cross-site|sec-fetch-dest: iframe", [403, 403, 403]),
            ("GET /streams/a|host: 127.0.0.1:9|sec-fetch-site: cross-site|sec-fetch-dest: document", [403, 403, 403]),
            ("GET /streams/a|host: localhost:9|sec-fetch-site: same-site", [403, 403, 403]),
            ("GET /healthz|host: localhost:9|origin: http://localhost:3000", [403, 403, 403]),
            ("POST /streams/a|host: localhost:9|origin: null", [403, 403, 403]),
            ("GET /streams/a|host: rebound.example:9", [403, 200, 200]),
            ("GET /streams/a|host: 127.0.0.1.rebound.example", [403, 200, 200]),
            ("GET /streams/a|host: rebound:9|user-agent: Mozilla", [403, 200, 200]),
            ("POST /streams/a|host: rebound.example:9|origin: http://rebound.example:9", [403, 403, 200]),
        ] {
            let guards = [guard("", true), guard("", false), guard("write w", true)];
            assert_eq!(
                guards.map(|it| status(&it, &format!("{request}|authorization: Bearer w"))),
                expected,
                "{request}"
            );
        }
    }

    #[test]
    fn a_request_is_judged_by_its_token() {
        for (request, expected) in [
            ("GET /healthz", 200),
            ("HEAD /readyz", 200),
            ("POST /healthz", 401),
            ("GET /healthz/../metrics", 401),
            ("GET /metrics|authorization: Bearer x", 401),
            ("GET /metrics|authorization: r", 401),
            ("GET /metrics|authorization: bearer r", 200),
            ("POST /streams/a|authorization: Bearer r", 403),
            ("POST /streams/a|authorization: Bearer w:w", 200),
            // `ann:w:w`, `r:` and no base64.
            ("POST /streams/a|authorization: Basic YW5uOnc6dw==", 200),
            ("GET /metrics|authorization: Basic cjo=", 401),
            ("GET /metrics|authorization: Basic r", 401),
        ] {
            assert_eq!(status(&guard("read r\nwrite w:w", false), request), expected, "{request}");
        }
    }
}
