//! The sink that writes an archive. A step has a file for each partition and hour, and [`Staging`] publishes them once.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use stylus::checkpoint::Location;
use stylus::{Error, Result};
use stylus_client::batch::Batch;
use stylus_sinks::files::{Draft, Staging};
use stylus_sinks::{Context, Destination, Records, Rejects, Resume, Sink, Step};

use crate::{Encoder, Generation, Layout};

/// A step ends once a file is this large.
const FILE_BYTES: usize = 128 << 20;
/// Or once it has this many. Each takes a descriptor while it is open, and a line in the journal.
const STEP_FILES: usize = 256;

/// Archives the one stream that its node reads.
#[derive(Clone, Debug)]
pub struct Archiver {
    /// The place of the folders for dates.
    pub location: Location,
    /// The longest that a record waits for its file to be closed.
    pub age: Duration,
}

struct Writer {
    settings: Archiver,
    context: Context,
    /// By stream.
    generations: BTreeMap<String, Generation>,
    staging: Staging,
    /// By partition.
    open: BTreeMap<u32, Encoder<Draft>>,
    /// How many the step has begun.
    files: usize,
}

impl fmt::Display for Archiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an archive in {}", self.location)
    }
}

#[async_trait]
impl Sink for Archiver {
    fn age(&self) -> Duration {
        self.age
    }

    async fn open(&self, context: &Context, prepared: Option<&[u8]>) -> Result<(Box<dyn Destination>, Resume)> {
        let mut generations = BTreeMap::new();
        for input in &context.shard.node.inputs {
            let stream = &input.stream;
            // The context has the numbers of sources only.
            let number = match stream.owned {
                true => context.shard.log.stream(&stream.name).await?.number,
                false => context.stream_numbers.get(&stream.name).copied(),
            };
            generations.insert(stream.name.clone(), Generation::of(context.log, &stream.name, number));
        }
        let (staging, resume) = Staging::open(&self.location, context, prepared).await?;
        let (settings, context) = (self.clone(), context.clone());
        Ok((Box::new(Writer { settings, context, generations, staging, open: BTreeMap::new(), files: 0 }), resume))
    }
}

impl Writer {
    fn begin(&mut self, Records { input, of, .. }: &Records<'_>, first: Batch) -> Result<Encoder<Draft>> {
        let layout = Layout { columns: input.columns.clone(), time: input.times.first().cloned() };
        let Some(&generation) = self.generations.get(&of.stream) else {
            return Err(Error::Refused(format!("{of} is not an input of the archive's writer; please report this")));
        };
        self.files += 1;
        Encoder::new(&layout, generation, of.partition, first, self.staging.draft()?)
    }

    async fn close(&mut self, encoder: Encoder<Draft>) -> Result<()> {
        let (path, draft) = encoder.finish()?;
        self.staging.add(draft, &path).await
    }
}

#[async_trait]
impl Destination for Writer {
    async fn write(&mut self, records: &Records<'_>, _: &mut Rejects) -> Result<()> {
        let partition = records.of.partition;
        for batch in records.batches().iter().filter(|batch| batch.count() > 0).cloned() {
            let encoder = match self.open.remove(&partition) {
                Some(mut encoder) if encoder.takes(&batch) => encoder.push(batch).map(|()| encoder)?,
                Some(ended) => self.close(ended).await.and_then(|()| self.begin(records, batch))?,
                None => self.begin(records, batch)?,
            };
            self.open.insert(partition, encoder);
        }
        while self.open.values().map(Encoder::waiting_bytes).sum::<usize>() > self.context.buffer_bytes {
            self.open.values_mut().max_by_key(|it| it.waiting_bytes()).map(Encoder::close_group).transpose()?;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.files >= STEP_FILES || self.open.values().any(|encoder| encoder.written_bytes() >= FILE_BYTES)
    }

    fn age(&self) -> Duration {
        self.settings.age
    }

    async fn prepare(&mut self, _: &Step<'_>) -> Result<Option<Vec<u8>>> {
        self.files = 0;
        while let Some((_, encoder)) = self.open.pop_first() {
            self.close(encoder).await?;
        }
        self.staging.note()
    }

    async fn commit(&mut self, _: &Step<'_>, _: &mut Rejects) -> Result<()> {
        self.staging.publish().await
    }
}
