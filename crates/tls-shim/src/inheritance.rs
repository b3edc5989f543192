//! Keeps this library loaded in the workers of a squid that was started as root.
//!
//! squid's master runs its own program again for each, with root as its effective user and another
//! as its real one. The loader takes that for a set-user-id program, ignores `LD_LIBRARY_PATH`, and
//! loads the system's libssl. So a child that is root in effect becomes root in name too, which
//! gives it no new right. The worker then drops both, as it does under `squid -N`.

use std::ffi::c_int;
use std::sync::Once;

type Handler = Option<extern "C" fn()>;

unsafe extern "C" {
    safe fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> c_int;
    safe fn getuid() -> u32;
    safe fn geteuid() -> u32;
    safe fn setresuid(real: u32, effective: u32, saved: u32) -> c_int;
}

pub(crate) fn secure() {
    extern "C" fn in_child() {
        const UNCHANGED: u32 = u32::MAX;
        if geteuid() == 0 && getuid() != 0 {
            setresuid(0, UNCHANGED, UNCHANGED);
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = pthread_atfork(None, None, Some(in_child)));
}
