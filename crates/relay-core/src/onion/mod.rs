//! What a relay does for onion services (rend-spec-v3): it is an introduction point, a
//! rendezvous point, and a directory for their descriptors.

mod descriptors;
mod introduction;
mod rendezvous;

use std::collections::HashMap;

pub(crate) use descriptors::OnionDescriptors;
pub(crate) use introduction::{Establishment, IntroductionPoint};

use crate::channel::Channels;
use crate::circuit::{CircuitKey, Circuits};
use crate::context::Context;

type AuthKey = [u8; 32];
type Cookie = [u8; 20];

/// What a circuit that ends here has become. Only a plain one may be extended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// A leg of a conflux set.
    Linked,
    /// A job is checking its ESTABLISH_INTRO.
    Applying,
    /// A service's circuit to us as its introduction point.
    Introduction(AuthKey),
    /// A client's circuit that waits for a service.
    Waiting(Cookie),
    /// One half of a rendezvous.
    Joined(CircuitKey),
    /// It only hands cells to and from another worker, perhaps for a client that is an enclave.
    Passage {
        is_attested: bool,
    },
}

/// The circuits that other circuits can find.
#[derive(Default)]
pub(crate) struct Meetings {
    introductions: HashMap<AuthKey, (CircuitKey, IntroductionPoint)>,
    waiting: HashMap<Cookie, CircuitKey>,
}

/// All that a meeting of two circuits touches.
pub(crate) struct Venue<'a> {
    pub(crate) cx: &'a mut Context,
    pub(crate) channels: &'a mut Channels,
    pub(crate) circuits: &'a mut Circuits,
    pub(crate) meetings: &'a mut Meetings,
}

impl Meetings {
    /// Forgets a circuit that has closed, and gives the one that has to close with it.
    pub(crate) fn forget(&mut self, key: CircuitKey, role: Role) -> Option<CircuitKey> {
        match role {
            Role::Joined(other) => return Some(other),
            Role::Waiting(cookie) => _ = self.waiting.remove(&cookie),
            Role::Introduction(auth_key)
                if self
                    .introductions
                    .get(&auth_key)
                    .is_some_and(|(held, _)| *held == key) =>
            {
                self.introductions.remove(&auth_key);
            }
            _ => {}
        }
        None
    }
}
