//! The SQLite database: two tables of numbered rows, each row with a checksum.

use std::{
    fs::{self, File},
    io::{self, Read},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::{Loader, Table, Tables},
};
use rusqlite::{CachedStatement, Connection, OpenFlags, config::DbConfig};

use super::{
    directory::Directory,
    errors::{damaged, of_io, of_sqlite},
};
use crate::SyncMode;

const FILE: &str = "store.db";
const LOG: &str = "store.db-wal";
/// "dotr"
const APPLICATION_ID: u32 = 0x646f_7472;
const FORMAT: u32 = 1;
const PAGE_BYTES: u64 = 4_096;
/// The log is copied to the database when it is this long.
pub(super) const LOG_BYTES: u64 = 2 * 1024 * 1024;
/// How many free pages one step gives back to the file system.
const VACUUM_PAGES: u32 = 256;
/// For a program that opens the database to back it up.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

fn name(table: Table) -> &'static str {
    match table {
        Table::Messages => "messages",
        Table::Records => "records",
    }
}

#[derive(Debug)]
pub(super) struct Database {
    connection: Connection,
    pub(super) path: PathBuf,
}

/// The bytes of a database.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) file: u64,
    /// Of those, the ones in pages that hold nothing.
    pub(super) free: u64,
    pub(super) log: u64,
}

impl Database {
    pub(super) fn exists_in(directory: &Directory) -> bool {
        [FILE, LOG].iter().any(|name| directory.path.join(name).exists())
    }

    /// Made under another name, so that an empty or missing file is always damage.
    pub(super) fn create(directory: &Directory) -> Result<()> {
        let (path, partial) = (directory.path.join(FILE), directory.path.join("store.db.new"));
        File::create(&partial).map_err(|cause| of_io(&partial, cause))?;
        let columns = "(id INTEGER PRIMARY KEY, crc INTEGER NOT NULL, body BLOB NOT NULL) STRICT";
        let schema = format!(
            "PRAGMA journal_mode = OFF; PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;
             BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};
             CREATE TABLE messages {columns}; CREATE TABLE records {columns}; COMMIT;"
        );
        let fill = |connection: Connection| connection.execute_batch(&schema);
        Connection::open(&partial).and_then(fill).map_err(|cause| of_sqlite(&partial, cause))?;
        let sync = File::options().write(true).open(&partial).and_then(|file| file.sync_all());
        sync.and_then(|()| fs::rename(&partial, &path)).map_err(|cause| of_io(&path, cause))?;
        directory.sync()
    }

    /// It changes nothing until [`prepare_for_writing`](Self::prepare_for_writing).
    pub(super) fn open(directory: &Directory) -> Result<Self> {
        let path = directory.path.join(FILE);
        check_header(&path)?;
        let has_log = directory.path.join(LOG).exists();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            Connection::open_with_flags(&path, flags).map_err(|it| of_sqlite(&path, it))?;
        let database = Self { connection, path };
        database.run(|it| it.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log))?;
        // The log may have a later one than the header.
        check_format(&database.path, database.pragma("user_version")?)?;
        Ok(database)
    }

    pub(super) fn read(&self, loader: &mut Loader) -> Result<()> {
        let verdict: String =
            self.run(|it| it.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict != "ok" {
            return Err(damaged(&self.path, &verdict.replace('\n', " ")));
        }
        let failed = |cause| of_sqlite(&self.path, cause);
        for table in [Table::Messages, Table::Records] {
            let select = format!("SELECT id, crc, body FROM {} ORDER BY id", name(table));
            let mut select = self.connection.prepare(&select).map_err(failed)?;
            let mut rows = select.query([]).map_err(failed)?;
            while let Some(row) = rows.next().map_err(failed)? {
                let (id, crc): (i64, u32) =
                    (row.get(0).map_err(failed)?, row.get(1).map_err(failed)?);
                let body = row.get_ref(2).and_then(|it| Ok(it.as_blob()?)).map_err(failed)?;
                if crc32fast::hash(body) != crc {
                    let what = format!("row {id} of {} fails its checksum", name(table));
                    return Err(damaged(&self.path, &what));
                }
                loader
                    .add(table, id.cast_unsigned(), body)
                    .map_err(|it| damaged(&self.path, &it))?;
            }
        }
        Ok(())
    }

    pub(super) fn prepare_for_writing(&self, sync: SyncMode) -> Result<()> {
        let sync = if sync == SyncMode::Full { "FULL" } else { "NORMAL" };
        let (pages, limit) = (LOG_BYTES / PAGE_BYTES, 2 * LOG_BYTES);
        self.run(|connection| {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // On macOS only `fullfsync` reaches the disk.
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = {sync}; PRAGMA fullfsync = ON;
                 PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {limit};
                 PRAGMA cache_size = -16384;"
            ))
        })
    }

    /// Commits what `write` does, or else nothing.
    pub(super) fn transact(&self, write: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        let transaction = self.run(Connection::unchecked_transaction)?;
        let prepare = |sql| self.run(|connection| connection.prepare_cached(sql));
        write(&mut Writer {
            path: &self.path,
            put: [
                prepare("INSERT OR REPLACE INTO messages VALUES (?, ?, ?)")?,
                prepare("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")?,
            ],
            delete: [
                prepare("DELETE FROM messages WHERE id BETWEEN ? AND ?")?,
                prepare("DELETE FROM records WHERE id BETWEEN ? AND ?")?,
            ],
        })?;
        self.run(|_| transaction.commit())
    }

    pub(super) fn sizes(&self) -> Result<Sizes> {
        let bytes = |pages| self.pragma(pages).map(|count| PAGE_BYTES * u64::from(count));
        let log = self.path.with_file_name(LOG);
        let log = fs::metadata(&log).map_err(|cause| of_io(&log, cause))?.len();
        Ok(Sizes { file: bytes("page_count")?, free: bytes("freelist_count")?, log })
    }

    /// Gives back some of the free pages.
    pub(super) fn vacuum_step(&self) -> Result<()> {
        self.run(|it| it.pragma(None, "incremental_vacuum", VACUUM_PAGES, |_| Ok(())))
    }

    /// Copies the log to the database and empties it, unless a backup is reading.
    pub(super) fn truncate_log(&self) -> Result<()> {
        self.run(|connection| {
            connection.busy_timeout(Duration::ZERO)?;
            connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?;
            connection.busy_timeout(BUSY_TIMEOUT)
        })
    }

    fn pragma(&self, name: &str) -> Result<u32> {
        self.run(|connection| connection.pragma_query_value(None, name, |row| row.get(0)))
    }

    fn run<'a, T>(&'a self, call: impl FnOnce(&'a Connection) -> rusqlite::Result<T>) -> Result<T> {
        call(&self.connection).map_err(|cause| of_sqlite(&self.path, cause))
    }
}

/// Reads the file's start without SQLite, which would recover and so change another program's database.
fn check_header(path: &Path) -> Result<()> {
    let mut header = [0; 72];
    match File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
        Err(it) if it.kind() == io::ErrorKind::UnexpectedEof => {
            Err(damaged(path, &"it was cut short"))
        }
        Err(it) if it.kind() == io::ErrorKind::NotFound => Err(damaged(path, &"it is missing")),
        read => read.map_err(|cause| of_io(path, cause)),
    }?;
    let number = |at: usize| u32::from_be_bytes(std::array::from_fn(|place| header[at + place]));
    if !header.starts_with(b"SQLite format 3\0") || number(68) != APPLICATION_ID {
        let message = format!(
            "{path:?} is not a store of dotroute's, and was left as it is; choose another directory, \
             or restore a backup if it was one"
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    check_format(path, number(60))
}

fn check_format(path: &Path, format: u32) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let message = format!(
        "the store {path:?} has format {format}, and this build knows none past {FORMAT}; upgrade dotroute"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The statements of one transaction, by table.
pub(super) struct Writer<'a> {
    path: &'a Path,
    put: [CachedStatement<'a>; 2],
    delete: [CachedStatement<'a>; 2],
}

impl Tables for Writer<'_> {
    fn put(&mut self, table: Table, id: u64, body: &[u8]) -> Result<()> {
        let row = (id.cast_signed(), crc32fast::hash(body), body);
        self.put[table as usize].execute(row).map(drop).map_err(|it| of_sqlite(self.path, it))
    }

    fn delete(&mut self, table: Table, ids: RangeInclusive<u64>) -> Result<()> {
        let ids = (ids.start().cast_signed(), ids.end().cast_signed());
        self.delete[table as usize].execute(ids).map(drop).map_err(|it| of_sqlite(self.path, it))
    }
}
