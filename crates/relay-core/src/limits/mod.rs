//! What the relay counts and limits: memory, bandwidth, and what one client may ask for.

mod accounting;
mod books;
mod bucket;
mod clients;
pub(crate) mod memory;
mod meter;
mod overload;
mod stored;
mod throttle;

pub use accounting::{Accounting, AccountingRule, AccountingStart};
pub(crate) use accounting::{Ledger, Wakefulness};
pub(crate) use books::Books;
pub(crate) use bucket::Bucket;
pub(crate) use clients::Clients;
pub(crate) use meter::{History, Meter, Tally};
pub(crate) use overload::Overload;
pub use stored::HistoryError;
pub(crate) use stored::{read_history, write_history};
pub use throttle::RateLimit;
pub(crate) use throttle::{Direction, Pool, Throttle};
