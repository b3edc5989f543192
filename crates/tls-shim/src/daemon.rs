//! Finds the daemon, whose socket is beside this library, and keeps each thread a channel to it.

use std::cell::Cell;
use std::ffi::{OsStr, c_int, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use tls_client::{Buffers, Channel, SOCKET, Session};
use tls_link::{Action, Failure, News};

use crate::crypto::Text;
use crate::error::log;

struct Place {
    socket: PathBuf,
    /// Opened while the server is root, for workers that may not walk the path.
    folder: Option<File>,
}

static PLACE: LazyLock<Place> = LazyLock::new(|| {
    let library = std::path::absolute(own_path()).unwrap_or_default();
    Place {
        socket: library.with_file_name(SOCKET),
        folder: library.parent().and_then(|folder| File::open(folder).ok()),
    }
});

static IS_FAILING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CHANNEL: Cell<Option<Arc<Channel>>> = const { Cell::new(None) };
}

/// To be called before the server forks, changes its user or leaves its folder.
pub(crate) fn locate() {
    LazyLock::force(&PLACE);
}

fn own_path() -> &'static Path {
    /// `Dl_info`.
    #[repr(C)]
    struct Found(Text<'static>, [usize; 3]);
    unsafe extern "C" {
        fn dladdr(address: *const c_void, found: *mut Found) -> c_int;
    }
    let mut found = MaybeUninit::<Found>::zeroed();
    // SAFETY: zeros are a valid answer, and the name lasts as long as the library.
    let Found(name, _) = unsafe {
        dladdr(own_path as *const c_void, found.as_mut_ptr());
        found.assume_init()
    };
    OsStr::from_bytes(name.get().unwrap_or_default().to_bytes()).as_ref()
}

/// Starts a session with its first action.
pub(crate) fn start(action: Action, into: &mut Buffers) -> (Option<Session>, News) {
    let mut kept = CHANNEL.take();
    let outcome = match Session::start(&mut kept, connect, action, into) {
        Ok((session, news)) => (Some(session), news),
        Err(error) => {
            let socket = PLACE.socket.display();
            let text = format!("the daemon of sealion-tls cannot be reached at {socket}: {error}");
            let failure = Some(Failure::daemon(text));
            (
                None,
                News {
                    failure,
                    ..News::default()
                },
            )
        }
    };
    CHANNEL.set(kept);
    let failure = outcome
        .1
        .failure
        .as_ref()
        .filter(|failure| failure.cause.is_ours());
    match (IS_FAILING.swap(failure.is_some(), Relaxed), failure) {
        (false, Some(failure)) => log(format_args!("handshakes fail, since {failure}")),
        (true, None) => log("the daemon answers, and handshakes go on"),
        _ => {}
    }
    outcome
}

fn connect() -> std::io::Result<UnixStream> {
    UnixStream::connect(&PLACE.socket).or_else(|error| {
        let Some(folder) = &PLACE.folder else {
            return Err(error);
        };
        UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
    })
}
