//! Arti's dependencies use two versions of `cpufeatures`, and one stand-in serves for both.

#![no_std]

pub use earlier::new;
