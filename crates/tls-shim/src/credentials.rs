//! Certificates, and the stand-ins for their keys. As in OpenSSL, each type of key has a slot.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use crate::crypto::{self, Counted, Key, Owned, Stack, X509, der};
use crate::error::{Reason, raise, unsupported};

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    /// ECDSA's comes first, and is preferred.
    pub(crate) slots: [Slot; 2],
    pub(crate) current: usize,
}

pub(crate) const RSA: usize = 1;

#[derive(Clone, Default)]
pub(crate) struct Slot {
    pub(crate) leaf: Option<Arc<Leaf>>,
    pub(crate) chain: Option<Arc<Chain>>,
    key: Option<Owned<Key>>,
}

pub(crate) struct Leaf {
    pub(crate) certificate: Owned<X509>,
    pub(crate) der: Vec<u8>,
    /// By which the enclave knows its key.
    pub(crate) public_key: Vec<u8>,
}

/// The certificates above a leaf.
pub(crate) struct Chain {
    pub(crate) stack: Owned<Stack<X509>>,
    pub(crate) der: Vec<Vec<u8>>,
}

impl Chain {
    pub(crate) fn new(stack: Owned<Stack<X509>>) -> Arc<Self> {
        let der = stack.iter().map(|one| der(one, crypto::i2d_X509)).collect();
        Arc::new(Self { stack, der })
    }

    pub(crate) fn extend(chain: &mut Option<Arc<Self>>, last: Owned<X509>) {
        let earlier = chain
            .iter()
            .flat_map(|chain| chain.stack.iter().map(X509::share));
        *chain = Some(Self::new(Stack::of(earlier.chain([last]))));
    }
}

impl Slot {
    pub(crate) fn is_complete(&self) -> bool {
        self.leaf.is_some() && self.key.is_some()
    }
}

/// The slot for such a key, and the name of its secret number.
fn kind(key: &Key) -> Option<(usize, &'static CStr)> {
    let found = [(c"EC", 0, c"priv"), (c"RSA", RSA, c"d")]
        .into_iter()
        .find(|(kind, ..)| key.is(kind));
    if found.is_none() {
        unsupported("keys other than ECDSA and RSA");
    }
    found.map(|(_, slot, secret)| (slot, secret))
}

impl Credentials {
    pub(crate) fn slot(&mut self) -> &mut Slot {
        &mut self.slots[self.current]
    }

    pub(crate) fn certificate(&self) -> *const X509 {
        crypto::lend(
            self.slots[self.current]
                .leaf
                .as_ref()
                .map(|leaf| &*leaf.certificate),
        )
    }

    pub(crate) fn use_certificate(&mut self, certificate: &X509) -> c_int {
        let Some(key) = crypto::X509_get0_pubkey(certificate) else {
            return 0;
        };
        let Some((slot, _)) = kind(key) else { return 0 };
        self.current = slot;
        crypto::ERR_set_mark();
        self.slot()
            .key
            .take_if(|key| crypto::X509_check_private_key(certificate, key) != 1);
        crypto::ERR_pop_to_mark();
        self.slot().leaf = Some(Arc::new(Leaf {
            certificate: certificate.share(),
            der: der(certificate, crypto::i2d_X509),
            public_key: der(key, crypto::i2d_PUBKEY),
        }));
        1
    }

    pub(crate) fn use_key(&mut self, key: &Key) -> c_int {
        let Some((slot, secret)) = kind(key) else {
            return 0;
        };
        if !key.has_one_for(secret) {
            return raise(
                Reason::BAD_VALUE,
                "this is an ordinary private key: move it into the enclave with \
                 `sealion-tls keygen --import`, and use the key.pem that it writes",
            );
        }
        let leaf = self.slots[slot].leaf.as_ref();
        if leaf.is_some_and(|leaf| crypto::X509_check_private_key(&leaf.certificate, key) != 1) {
            return 0;
        }
        self.current = slot;
        self.slot().key = Some(key.share());
        1
    }

    /// The two match if both are there.
    pub(crate) fn check(&self) -> c_int {
        match &self.slots[self.current] {
            Slot { leaf: None, .. } => raise(Reason::NO_CERTIFICATE, ""),
            Slot { key: None, .. } => raise(Reason::NO_PRIVATE_KEY, ""),
            _ => 1,
        }
    }

    /// Makes the first complete slot that passes the test the current one.
    pub(crate) fn select(&mut self, test: impl Fn(usize, &Leaf) -> bool) -> bool {
        let found = self.slots.iter().enumerate().position(|(at, slot)| {
            slot.is_complete() && slot.leaf.as_ref().is_some_and(|leaf| test(at, leaf))
        });
        self.current = found.unwrap_or(self.current);
        found.is_some()
    }
}
