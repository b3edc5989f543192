//! Metrics for Prometheus: what the host sees anyway, and what the enclave tells it coarsely.

mod counts;
mod page;
mod port;

pub(crate) use self::counts::{Class, Counts, DtlsCounts, Tally};
pub(crate) use self::port::{MetricsOptions, MetricsPort};
