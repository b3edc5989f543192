//! What `directories` and `dirs` call. An enclave has no file system, so it has no such folders.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub fn home_dir() -> Option<PathBuf> {
    None
}

pub fn is_absolute_path(_path: OsString) -> Option<PathBuf> {
    None
}

pub fn user_dir(_name: &str) -> Option<PathBuf> {
    None
}

pub fn user_dirs(_home: &Path) -> HashMap<String, PathBuf> {
    HashMap::new()
}
