//! Builds `enclave/probe` for SGX, and runs it in the emulator.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
#![allow(clippy::unwrap_used)]

mod failures;
mod image;
mod links;
mod probe;
mod sealing;
mod signing;
