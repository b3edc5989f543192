//! Messages between the enclave's threads. They never leave the enclave, but a thread that is
//! blocked on its link can be woken only by the host.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use host_link::{Batch, LinkId, ToHost};

use crate::Link;

/// The link on which any thread may speak to the host, and nobody listens.
#[derive(Clone)]
pub(crate) struct Doorbell(Arc<Mutex<Box<dyn Link>>>);

impl Doorbell {
    pub(crate) fn new(link: Box<dyn Link>) -> Self {
        Self(Arc::new(Mutex::new(link)))
    }

    /// A host that breaks this link only delays what it could delay anyway.
    pub(crate) fn ring(&self, message: &ToHost) {
        let mut batch = Batch::default();
        batch.message(message);
        let _ = batch.send(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

pub(crate) struct Mailbox<T> {
    letters: mpsc::Receiver<T>,
    is_flagged: Arc<AtomicBool>,
}

pub(crate) struct Address<T> {
    letters: mpsc::Sender<T>,
    is_flagged: Arc<AtomicBool>,
    link: LinkId,
    doorbell: Doorbell,
}

/// A mailbox for the thread behind `link`.
pub(crate) fn mailbox<T>(link: LinkId, doorbell: &Doorbell) -> (Address<T>, Mailbox<T>) {
    let (sender, letters) = mpsc::channel();
    let is_flagged = Arc::<AtomicBool>::default();
    let address = Address {
        letters: sender,
        is_flagged: is_flagged.clone(),
        link,
        doorbell: doorbell.clone(),
    };
    (
        address,
        Mailbox {
            letters,
            is_flagged,
        },
    )
}

impl<T> Address<T> {
    pub(crate) fn send(&self, letter: T) {
        if let Some(wake) = self.leave(letter) {
            self.doorbell.ring(&wake);
        }
    }

    /// Gives what the host has to be told, if the reader may not know that it has mail.
    pub(crate) fn leave(&self, letter: T) -> Option<ToHost> {
        (self.letters.send(letter).is_ok() && !self.is_flagged.swap(true, SeqCst))
            .then_some(ToHost::Wake(self.link))
    }

    /// Puts `value` in `place`, and sends a letter about it unless one is on its way.
    pub(crate) fn update<V>(&self, place: &Latest<V>, value: V, letter: fn(Latest<V>) -> T) {
        if place.put(value) {
            self.send(letter(place.clone()));
        }
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Self {
            letters: self.letters.clone(),
            is_flagged: self.is_flagged.clone(),
            link: self.link,
            doorbell: self.doorbell.clone(),
        }
    }
}

impl<T> Mailbox<T> {
    pub(crate) fn collect(&self) -> impl Iterator<Item = T> {
        let has_mail = self.is_flagged.swap(false, SeqCst);
        has_mail
            .then(|| self.letters.try_iter())
            .into_iter()
            .flatten()
    }
}

/// Holds only the newest of a series of values, so that a thread which the host keeps asleep
/// cannot be made to pile them up.
pub(crate) struct Latest<T>(Arc<Mutex<Option<T>>>);

impl<T> Latest<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Says whether the reader has to be told, which it has been if the last value is still here.
    fn put(&self, value: T) -> bool {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .replace(value)
            .is_none()
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
