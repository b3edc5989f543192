//! A `libssl.so.3` whose keys are in the enclave of `sealion-tls`.
//!
//! It does a connection's I/O, runs the server's callbacks, and judges certificates with the
//! system's libcrypto. Records go to the daemon to be made and read. `docs/tls.md` has the rest.
//!
//! The functions in `api` have the contracts of OpenSSL's manual. Where a pointer may not be null it
//! is a reference, and where it changes owner it is a `Box` or an `Owned`. Callbacks come back into
//! the library, so no lock or borrow is held across one.

#![allow(unsafe_code, reason = "it is called from C, and calls libcrypto")]
#![allow(non_snake_case, reason = "the names are OpenSSL's")]

mod api;
mod connection;
mod context;
mod credentials;
mod crypto;
mod daemon;
mod error;
mod ex_data;
mod inheritance;
mod session;
mod settings;
mod shared;
