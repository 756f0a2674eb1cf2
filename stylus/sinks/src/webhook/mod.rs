//! `POST`s of JSON arrays, at least once. A step's ranges are journalled before its first request, so a retry, a
//! restart and a second copy all send the same bodies under the same keys.

mod answer;
mod endpoint;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use answer::Verdict;
use async_trait::async_trait;
use bytes::Bytes;
pub use endpoint::Endpoint;
use reqwest::header::{AUTHORIZATION, RETRY_AFTER};
use reqwest::{Client, Response, redirect};
use serde::{Deserialize, Serialize};
use stylus::journal::StepNumber;
use stylus::versioned::Format;
use stylus::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::destination::own_note;
use crate::held::{Batches, Held, Item, json_array};
use crate::{Batching, Context, Destination, Records, Rejects, Resume, Sink, Step, tls};

const NOTE: Format = Format { name: "webhook's note", version: 1 };
const KEY_HEADER: &str = "idempotency-key";
/// No more of an answer is read.
const ANSWER_BYTES: usize = 16 << 10;

/// A sink that calls a URL.
#[derive(Clone, Debug)]
pub struct Webhook {
    /// Where to.
    pub endpoint: Endpoint,
    /// The certificates to trust, in place of the machine's.
    pub ca: Option<PathBuf>,
    /// For one request, from connecting to the end of the answer.
    pub timeout: Duration,
    /// What one request holds.
    pub batch: Batching,
}

/// All that decides a step's requests, beside its records.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Note {
    /// The number under which it was first prepared.
    step: StepNumber,
    records: usize,
    bytes: usize,
}

struct Caller {
    settings: Webhook,
    context: Context,
    client: Client,
    held: Held,
    /// Of the step that has been prepared.
    note: Option<Note>,
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the webhook at {}", self.endpoint)
    }
}

#[async_trait]
impl Sink for Webhook {
    fn age(&self) -> Duration {
        self.batch.age
    }

    async fn open(&self, context: &Context, prepared: Option<&[u8]>) -> Result<(Box<dyn Destination>, Resume)> {
        let note = prepared.map(|note| own_note(NOTE, note)).transpose()?.flatten();
        tls::provider();
        // A redirect would take the headers elsewhere, or turn the request into a GET that drops the records.
        let mut client = Client::builder().redirect(redirect::Policy::none()).timeout(self.timeout);
        if let Some(ca) = &self.ca {
            client = client.tls_backend_preconfigured(tls::trusting(ca)?);
        }
        let client = client.default_headers(self.endpoint.headers.clone()).build();
        let client =
            client.map_err(|cause| Error::Refused(format!("cannot call {self}: {}", tls::describe(&cause))))?;
        let mut settings = self.clone();
        // The client makes a header of the URL's user and password.
        if let Ok(request) = client.post(self.endpoint.url.clone()).build()
            && let Some(value) = request.headers().get(AUTHORIZATION)
        {
            settings.endpoint.hide(&String::from_utf8_lossy(value.as_bytes()));
        }
        let caller = Caller { settings, context: context.clone(), client, held: Held::default(), note };
        Ok((Box::new(caller), Resume::Repeat))
    }
}

#[async_trait]
impl Destination for Caller {
    async fn write(&mut self, records: &Records<'_>, rejects: &mut Rejects) -> Result<()> {
        for (record, _) in records.objects(rejects)? {
            self.held.push(Item { at: records.position(&record), json: record.value.into(), original: None });
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.held.fills(self.settings.batch)
    }

    fn age(&self) -> Duration {
        self.settings.batch.age
    }

    async fn prepare(&mut self, step: &Step<'_>) -> Result<Option<Vec<u8>>> {
        let Batching { records, bytes, .. } = self.settings.batch;
        NOTE.encode(self.note.get_or_insert(Note { step: step.number, records, bytes })).map(Some)
    }

    async fn commit(&mut self, _: &Step<'_>, rejects: &mut Rejects) -> Result<()> {
        let Some(Note { step, records, bytes }) = self.note.take() else { return Ok(()) };
        let mut items = self.held.take();
        // Partitions arrive in any order, and a repeat must make the same requests.
        items.sort_by(|one, other| one.at.of.cmp(&other.at.of));
        let mut batches = Batches::of(&items, Batching { records, bytes, ..self.settings.batch });
        while let Some(batch) = batches.pop() {
            if let Some(why) = self.deliver(&self.key(step, batch), json_array(batch).into()).await?
                && let Some(item) = batches.halve(batch)
            {
                rejects.refuse(item.at.clone(), item.record(), why);
            }
        }
        Ok(())
    }
}

impl Caller {
    fn key(&self, step: StepNumber, batch: &[Item]) -> String {
        let mut hash = Xxh3::new();
        hash.update(format!("{} {step}", self.context.name()).as_bytes());
        for Item { at, .. } in batch.first().into_iter().chain(batch.last()) {
            hash.update(format!(" {} {} {}", at.of.stream, at.of.partition, at.offset).as_bytes());
        }
        format!("{:032x}", hash.digest128())
    }

    /// Sends one request until it has a final answer. Says why, if that is a refusal of its records.
    async fn deliver(&self, key: &str, body: Bytes) -> Result<Option<String>> {
        let (webhook, endpoint) = (&self.settings, &self.settings.endpoint);
        loop {
            let request = self.client.post(endpoint.url.clone()).header(KEY_HEADER, key).body(body.clone());
            let response = match request.send().await {
                Ok(response) => response,
                Err(cause) => {
                    let fault = format!("cannot call {webhook}: {}", tls::describe(&cause.without_url()));
                    if tls::is_untrusted(&fault) {
                        return Err(Error::Refused(format!(
                            "{fault}. If its authority is your own, name that in `ca`"
                        )));
                    }
                    self.context.wait_out(&fault, Duration::ZERO).await?;
                    continue;
                }
            };
            let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let wait = answer::retry_after(wait.unwrap_or_default(), self.context.shard.clock.now());
            let (status, said) = (response.status(), endpoint.censor(&text_of(response).await));
            let why = format!("{webhook} answered {status}{}{said}", if said.is_empty() { "" } else { ": " });
            match answer::verdict(status.as_u16()) {
                Verdict::Retry => self.context.wait_out(&why, wait).await?,
                Verdict::BadSettings => {
                    let advice = if status.is_redirection() { "No redirect is followed" } else { "Nothing is lost" };
                    return Err(Error::Refused(format!("{why}. {advice}; look at the sink's URL and `headers`")));
                }
                verdict => {
                    self.context.succeeded();
                    return Ok((verdict == Verdict::BadRecords).then_some(why));
                }
            }
        }
    }
}

/// The start of an answer. The status has decided already, so a fault here only cuts it short.
async fn text_of(mut response: Response) -> String {
    let mut text = Vec::new();
    while text.len() < ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        text.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&text).into_owned()
}
