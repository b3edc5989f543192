//! Reading the documents that an authority is given.
//!
//! A consensus copies parts of votes byte for byte, so votes are read here, where the text is
//! kept, and not by `tor-netdoc`, which normalises it.

mod approvals;
mod bandwidths;
mod certificate;
mod descriptor;
mod entry;
mod items;
mod policy;
mod protocols;
mod signatures;
mod version;
mod vote;

pub(crate) use approvals::Marks;
pub use approvals::{Approvals, RelaySet};
pub(crate) use bandwidths::Bandwidths;
pub use certificate::Certificate;
pub(crate) use descriptor::{Descriptor, FIRST_METHOD_WITH_FAMILY_IDS};
pub(crate) use entry::{Entry, Ipv6Port, Router};
pub(crate) use items::{Fields, Item, Items, Object, Time, base64, unbase64};
pub(crate) use policy::is_private;
pub(crate) use protocols::Protocols;
pub(crate) use signatures::{Detached, Signature};
pub(crate) use version::Version;
pub use vote::Vote;
pub(crate) use vote::{Header, Lifetime, PROTOCOL_KEYWORDS};
