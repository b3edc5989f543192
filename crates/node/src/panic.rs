//! Tells the host where a panic happened, since a production enclave cannot print.

use std::cell::RefCell;
use std::sync::Once;

use host_link::{Fatal, ToHost};

use crate::mail::Doorbell;

thread_local! {
    static DOORBELL: RefCell<Option<Doorbell>> = const { RefCell::new(None) };
}

/// Has a panic on this thread reported as fatal. The program's other threads are left alone.
pub(crate) fn report_to(doorbell: Doorbell) {
    static HOOK: Once = Once::new();
    DOORBELL.set(Some(doorbell));
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // The usual hook prints the message, which could hold a secret.
            if !cfg!(target_env = "sgx") {
                earlier(panic);
            }
            if let Some(doorbell) = DOORBELL.take() {
                let place = panic
                    .location()
                    .map(ToString::to_string)
                    .unwrap_or_default();
                doorbell.ring(&ToHost::Fatal(Fatal::Panic(place)));
            }
            // Unwinding would end one thread and leave the others relaying without it.
            if cfg!(target_env = "sgx") {
                std::process::abort();
            }
        }));
    });
}

/// Starts a thread whose panics are reported.
pub(crate) fn spawn(
    name: &str,
    doorbell: &Doorbell,
    work: impl FnOnce() + Send + 'static,
) -> Result<(), Fatal> {
    let doorbell = doorbell.clone();
    let started = std::thread::Builder::new()
        .name(name.into())
        .spawn(move || {
            report_to(doorbell);
            work();
        });
    started
        .map(drop)
        .map_err(|error| Fatal::Host(format!("it gave us no {name} thread: {error}")))
}
