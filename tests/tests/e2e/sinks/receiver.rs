//! An HTTP server on loopback that notes each request, and answers as a test says.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;

#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub records: Vec<Value>,
}

/// Gives, for a request and its number, a status with any headers after it; or none, to stay silent.
type Answer = dyn Fn(&Request, usize) -> Option<String> + Send + Sync;

pub struct Receiver {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    /// With TLS if it has a `folder` to write its certificate in.
    pub fn start(
        folder: Option<&Path>,
        answer: impl Fn(&Request, usize) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let (listener, tls) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.map(certified));
        let receiver = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (requests, answer) = (Arc::downgrade(&receiver.requests), Arc::new(answer));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (Some(requests), answer, tls) = (requests.upgrade(), answer.clone(), tls.clone()) else { return };
                std::thread::spawn(move || match tls.map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(session) => serve(rustls::StreamOwned::new(session, socket), &requests, &*answer),
                    None => serve(socket, &requests, &*answer),
                });
            }
        });
        receiver
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.requests = Arc::default();
        let _ = TcpStream::connect(&self.address);
    }
}

impl Request {
    pub fn key(&self) -> &str {
        &self.headers["idempotency-key"]
    }
}

fn certified(folder: &Path) -> Arc<rustls::ServerConfig> {
    super::certify(folder, "127.0.0.1");
    let chain = vec![CertificateDer::from_pem_file(folder.join("server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    #[allow(deprecated, reason = "it is the only provider that is built")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Arc::new(
        config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
}

/// The body of each answer quotes the request's head, as a careless server's might.
fn serve(socket: impl Read + Write, requests: &Mutex<Vec<Request>>, answer: &Answer) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body)?;
        let (line, records) = (head.lines().next().unwrap().into(), serde_json::from_slice(&body).unwrap_or_default());
        let request = Request { at: Instant::now(), line, headers, records };
        let number = {
            let mut requests = requests.lock();
            requests.push(request.clone());
            requests.len() - 1
        };
        if let Some(status) = answer(&request, number) {
            let text = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{head}", head.len());
            socket.get_mut().write_all(text.as_bytes())?;
            socket.get_mut().flush()?;
        }
    }
}
