//! RocksDB, set up for state whose log is elsewhere. It is opened on the first write, so a node with
//! no state pays nothing for it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME, LogLevel,
    Options, WaitForCompactOptions, WriteBatch, WriteOptions,
};

use super::Writes;
use super::merge::{self, Fold};
use crate::Result;
use crate::budget::Budget;
use crate::error::failed;

/// A write batch is a copy of its entries, so large writes go in pieces.
const WRITE_BATCH_BYTES: usize = 1 << 20;
/// RocksDB reads no more than this together, and each value that it returns pins a block in memory.
const KEYS_PER_READ: usize = 32;
/// Keys are hashed, so every flush overlaps all the older files, and levelled compaction would rewrite those again
/// and again. This merges runs of like size, four at a time. It is text as the binding cannot set `max_read_amp`.
const COMPACTION: &str = "compaction_style=kCompactionStyleUniversal;level0_file_num_compaction_trigger=4;\
    compaction_options_universal={min_merge_width=4;size_ratio=25;max_read_amp=12;max_size_amplification_percent=100}";

/// It has one writer at a time, which [`super::State`] sees to.
pub(super) struct Database {
    folder: PathBuf,
    budget: Budget,
    opened: OnceLock<DB>,
    pub(super) fold: Arc<OnceLock<Fold>>,
}

impl Database {
    pub(super) fn open(folder: PathBuf, budget: Budget) -> Result<Self> {
        let database = Self { folder, budget, opened: OnceLock::new(), fold: Arc::default() };
        if database.folder.exists() {
            database.created()?;
        }
        Ok(database)
    }

    fn created(&self) -> Result<&DB> {
        if let Some(db) = self.opened.get() {
            return Ok(db);
        }
        let mut options = options(self.budget).map_err(failed("set up the state in", &self.folder))?;
        merge::set_operator(&mut options, self.fold.clone());
        // Reading many keys at once needs a handle on the column family, which only naming it gives.
        let db = DB::open_cf_with_opts(&options, &self.folder, [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())])
            .map_err(failed("open the state in", &self.folder))?;
        Ok(self.opened.get_or_init(|| db))
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.opened.get().map_or(Ok(None), |db| db.get(key).map_err(failed("read the state in", &self.folder)))
    }

    /// Calls `found` with the tag and the value of each key that has one.
    pub(super) fn get_sorted<T>(&self, keys: &[(Vec<u8>, T)], mut found: impl FnMut(&T, &[u8])) -> Result<()> {
        let Some(db) = self.opened.get() else { return Ok(()) };
        let family = db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).ok_or("it has no column family");
        let family = family.map_err(failed("read the state in", &self.folder))?;
        for keys in keys.chunks(KEYS_PER_READ) {
            for ((_, tag), value) in keys.iter().zip(db.batched_multi_get_cf(family, keys.iter().map(|it| &it.0), true))
            {
                if let Some(value) = value.map_err(failed("read the state in", &self.folder))? {
                    found(tag, &value);
                }
            }
        }
        Ok(())
    }

    /// The entries from the key `from` on that have `prefix`, in order, until they pass `max_bytes`.
    pub(super) fn page(&self, prefix: &[u8], from: &[u8], max_bytes: usize) -> Result<Vec<super::Pair>> {
        let Some(db) = self.opened.get() else { return Ok(Vec::new()) };
        let (mut cursor, mut page, mut bytes) = (db.raw_iterator(), Vec::new(), 0);
        cursor.seek(from);
        while let Some((key, value)) = cursor.item().filter(|(key, _)| bytes < max_bytes && key.starts_with(prefix)) {
            bytes += key.len() + value.len();
            page.push((key.to_vec(), value.to_vec()));
            cursor.next();
        }
        cursor.status().map(|()| page).map_err(failed("read the state in", &self.folder))
    }

    pub(super) fn write(&self, writes: &Writes) -> Result<()> {
        let mut options = WriteOptions::default();
        // The journal and the input are the write-ahead log.
        options.disable_wal(true);
        let mut batch = WriteBatch::default();
        let mut writes = writes.sorted();
        while let Some(write) = writes.next() {
            match write.value() {
                Some(value) => batch.put(write.key(), value),
                None => batch.delete(write.key()),
            }
            if batch.size_in_bytes() >= WRITE_BATCH_BYTES || writes.len() == 0 {
                let full = std::mem::take(&mut batch);
                self.created()?.write_opt(full, &options).map_err(failed("write the state in", &self.folder))?;
            }
        }
        Ok(())
    }

    pub(super) fn merge(&self, pieces: impl Iterator<Item = (Vec<u8>, Vec<u8>)>) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        let (mut batch, mut pieces) = (WriteBatch::default(), pieces.peekable());
        while let Some((key, piece)) = pieces.next() {
            batch.merge(key, piece);
            if batch.size_in_bytes() >= WRITE_BATCH_BYTES || pieces.peek().is_none() {
                let full = std::mem::take(&mut batch);
                self.created()?.write_opt(full, &options).map_err(failed("write the state in", &self.folder))?;
            }
        }
        Ok(())
    }

    /// Flushes the memtables, and waits for the compactions that follow.
    pub(super) fn settle(&self) -> Result<()> {
        let Some(db) = self.opened.get() else { return Ok(()) };
        let mut options = WaitForCompactOptions::default();
        options.set_flush(true);
        db.wait_for_compact(&options).map_err(failed("compact the state in", &self.folder))
    }

    /// Flushes the memtables and links the files into `to`, durably.
    pub(super) fn checkpoint(&self, to: &Path) -> Result<()> {
        let Some(db) = self.opened.get() else { return Ok(()) };
        Checkpoint::new(db).and_then(|it| it.create_checkpoint(to)).map_err(failed("write a checkpoint to", to))
    }
}

fn options(budget: Budget) -> Result<Options, rocksdb::Error> {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(budget.block_cache_bytes()));
    table.set_cache_index_and_filter_blocks(true);
    table.set_bloom_filter(10.0, false);
    // In small blocks, or with millions of keys a miss in the cache would read a whole file's filter.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(budget.memtable_bytes());
    options.set_max_write_buffer_number(2);
    options.set_compression_type(DBCompressionType::Lz4);
    // Two may merge at once, so that small files do not pile up behind a long merge.
    options.set_max_background_jobs(3);
    options.set_max_open_files(256);
    // Every checkpoint copies the MANIFEST, which would otherwise grow to 1 GiB.
    options.set_max_manifest_file_size(1 << 20);
    // By default 4 MiB are set aside for it, twice when a database is made.
    options.set_manifest_preallocation_size(64 << 10);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.get_options_from_string(COMPACTION)
}
