//! The pointers that a server hangs on our objects. libcrypto keeps them, and their destructors.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// `CRYPTO_EX_DATA`.
#[repr(C)]
pub(crate) struct ExData(UnsafeCell<[*mut c_void; 2]>);

/// libcrypto's numbers for the types that have such data.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Class {
    Ssl = 0,
    Context = 1,
    Verification = 5,
}

unsafe extern "C" {
    fn CRYPTO_new_ex_data(class: Class, owner: *const c_void, data: &ExData) -> c_int;
    fn CRYPTO_free_ex_data(class: Class, owner: *const c_void, data: &ExData);
    pub(crate) safe fn CRYPTO_set_ex_data(data: &ExData, at: c_int, value: *mut c_void) -> c_int;
    pub(crate) safe fn CRYPTO_get_ex_data(data: &ExData, at: c_int) -> *mut c_void;
    fn CRYPTO_get_ex_new_index(
        class: Class,
        number: i64,
        pointer: *mut c_void,
        new: Option<extern "C" fn()>,
        copy: Option<extern "C" fn()>,
        free: Option<extern "C" fn()>,
    ) -> c_int;
}

impl ExData {
    pub(crate) fn new() -> Self {
        Self([null_mut(); 2].into())
    }

    /// Runs the constructors, once the owner has its address.
    pub(crate) fn construct<T>(&self, class: Class, owner: &T) {
        // SAFETY: the callbacks get an object of their class.
        unsafe { CRYPTO_new_ex_data(class, std::ptr::from_ref(owner).cast(), self) };
    }

    /// Runs the destructors, while the owner is still whole.
    pub(crate) fn destroy<T>(&self, class: Class, owner: &T) {
        // SAFETY: as above. It leaves the data empty.
        unsafe { CRYPTO_free_ex_data(class, std::ptr::from_ref(owner).cast(), self) }
    }
}

/// Where a verification keeps its connection.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn SSL_get_ex_data_X509_STORE_CTX_idx() -> c_int {
    static INDEX: std::sync::OnceLock<c_int> = std::sync::OnceLock::new();
    // SAFETY: it needs no callback.
    *INDEX.get_or_init(|| unsafe {
        CRYPTO_get_ex_new_index(Class::Verification, 0, null_mut(), None, None, None)
    })
}
