//! libssl's functions.

mod callbacks;
mod ciphers;
mod conf;
mod connection;
mod context;
mod control;
mod credentials;
mod settings;
mod state;
mod transfer;
mod trust;
mod unsupported;

use std::mem::ManuallyDrop;

/// A context that the caller keeps its count of.
type Borrowed = ManuallyDrop<crate::context::Handle>;
