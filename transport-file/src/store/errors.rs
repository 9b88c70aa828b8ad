//! What the failures of a store mean to a user.

use std::{io, path::Path};

use dotroute_core::{Error, ErrorKind};
use rusqlite::ErrorCode;

const CHECK_PERMISSIONS: &str =
    "check that this user may write there, and that the file system is not read-only";
const FREE_SPACE: &str = "free some space on its disk";
const CHECK_DISK: &str = "check the path and its disk";

pub(super) fn of_io(path: &Path, cause: io::Error) -> Error {
    use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let (kind, way_out) = match cause.kind() {
        PermissionDenied | ReadOnlyFilesystem => (ErrorKind::Unauthorized, CHECK_PERMISSIONS),
        StorageFull | QuotaExceeded => (ErrorKind::BackendFull, FREE_SPACE),
        _ => (ErrorKind::Backend, CHECK_DISK),
    };
    Error::new(kind, format!("cannot use {path:?}: {cause}; {way_out}")).with_source(cause)
}

pub(super) fn of_sqlite(path: &Path, cause: rusqlite::Error) -> Error {
    let (kind, way_out) = match cause.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            return damaged(path, &cause).with_source(cause);
        }
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied | ErrorCode::CannotOpen) => {
            (ErrorKind::Unauthorized, CHECK_PERMISSIONS)
        }
        Some(ErrorCode::DiskFull) => (ErrorKind::BackendFull, FREE_SPACE),
        Some(ErrorCode::DatabaseBusy) => {
            (ErrorKind::Unavailable, "let no other program write to it")
        }
        Some(_) => (ErrorKind::Backend, CHECK_DISK),
    };
    Error::new(kind, format!("cannot use {path:?}: {cause}; {way_out}")).with_source(cause)
}

pub(super) fn damaged(path: &Path, what: &dyn std::fmt::Display) -> Error {
    let message = format!(
        "the store {path:?} is damaged, and was left as it is: {what}; restore a backup, or move its \
         directory away to start empty"
    );
    Error::new(ErrorKind::Backend, message)
}
