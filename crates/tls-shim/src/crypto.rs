//! What we use of libcrypto, which the server has loaded too, and whose objects it shares with us.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

/// A type whose objects libcrypto makes and frees.
pub(crate) trait Object {
    const FREE: unsafe extern "C" fn(*mut Self);
}

macro_rules! objects {
    ($($name:ident $free:ident,)*) => {$(
        #[repr(C)]
        pub(crate) struct $name(UnsafeCell<[u8; 0]>);

        unsafe extern "C" {
            fn $free(object: *mut $name);
        }

        impl Object for $name {
            const FREE: unsafe extern "C" fn(*mut Self) = $free;
        }
    )*};
}

objects! {
    Bignum BN_clear_free,
    Bio BIO_free_all,
    Key EVP_PKEY_free,
    Name X509_NAME_free,
    Param X509_VERIFY_PARAM_free,
    Store X509_STORE_free,
    Verification X509_STORE_CTX_free,
    X509 X509_free,
}

/// One reference to an object. In an `Option` it is a pointer that may be null.
#[repr(transparent)]
pub(crate) struct Owned<T: Object>(NonNull<T>);

// SAFETY: libcrypto counts references atomically, and threads may share what none of them changes.
unsafe impl<T: Object> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Object> Sync for Owned<T> {}

impl<T: Object> Owned<T> {
    /// # Safety
    /// The caller has a reference to give up.
    pub(crate) unsafe fn adopt(object: &T) -> Self {
        Self(object.into())
    }
}

impl<T: Object> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: our reference keeps it alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the reference is ours to give up.
        unsafe { T::FREE(self.0.as_ptr()) }
    }
}

/// An object that can have several owners.
pub(crate) trait Counted: Object + Sized {
    const UP_REF: extern "C" fn(&Self) -> c_int;

    fn share(&self) -> Owned<Self> {
        Self::UP_REF(self);
        Owned(self.into())
    }
}

impl Counted for X509 {
    const UP_REF: extern "C" fn(&Self) -> c_int = X509_up_ref;
}

impl Counted for Key {
    const UP_REF: extern "C" fn(&Self) -> c_int = EVP_PKEY_up_ref;
}

impl Counted for Bio {
    const UP_REF: extern "C" fn(&Self) -> c_int = BIO_up_ref;
}

impl<T: Counted> Clone for Owned<T> {
    fn clone(&self) -> Self {
        self.share()
    }
}

/// A pointer for the caller to borrow, which is good while we keep the object.
pub(crate) fn lend<T>(object: Option<&T>) -> *const T {
    object.map_or(std::ptr::null(), std::ptr::from_ref)
}

/// `STACK_OF(T)`, which owns its entries.
#[repr(C)]
pub(crate) struct Stack<T>(UnsafeCell<[u8; 0]>, PhantomData<T>);

impl<T: Object> Object for Stack<T> {
    const FREE: unsafe extern "C" fn(*mut Self) = {
        unsafe extern "C" fn free<T: Object>(stack: *mut Stack<T>) {
            // SAFETY: each entry is a `T` that the stack owns, and all such pointers are alike.
            unsafe { OPENSSL_sk_pop_free(stack.cast(), T::FREE as *const c_void) }
        }
        free
    };
}

impl<T: Object> Stack<T> {
    pub(crate) fn of(entries: impl IntoIterator<Item = Owned<T>>) -> Owned<Self> {
        let stack = Owned(made(NonNull::new(OPENSSL_sk_new_null().cast::<Self>())));
        entries.into_iter().for_each(|entry| stack.push(entry));
        stack
    }

    pub(crate) fn push(&self, entry: Owned<T>) {
        // SAFETY: this is a stack of such entries.
        let count = unsafe { OPENSSL_sk_push(self.0.get().cast(), entry.0.as_ptr().cast()) };
        made((count > 0).then_some(()));
        std::mem::forget(entry);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let stack = self.0.get().cast();
        // SAFETY: this is a stack of such entries, and it gives null beyond its end.
        (0..).map_while(move |at| unsafe { OPENSSL_sk_value(stack, at).cast::<T>().as_ref() })
    }
}

/// As with Rust's own allocations, running out of memory ends the process.
pub(crate) fn made<T>(object: Option<T>) -> T {
    object.unwrap_or_else(|| std::process::abort())
}

/// One of the `i2d` functions.
pub(crate) type Encoder<T> = unsafe extern "C" fn(&T, Option<&mut *mut u8>) -> c_int;

pub(crate) fn der<T>(object: &T, encode: Encoder<T>) -> Vec<u8> {
    // SAFETY: with no buffer, it only measures.
    let mut der = vec![0; usize::try_from(unsafe { encode(object, None) }).unwrap_or(0)];
    if !der.is_empty() {
        // SAFETY: the buffer has the length that it asked for.
        unsafe { encode(object, Some(&mut der.as_mut_ptr())) };
    }
    der
}

impl X509 {
    pub(crate) fn parse(der: &[u8]) -> Option<Owned<Self>> {
        let mut next = der.as_ptr();
        // SAFETY: it reads no more than that length.
        let parsed = unsafe { d2i_X509(null_mut(), &mut next, der.len() as c_long) };
        parsed.filter(|_| next == der.as_ptr_range().end)
    }

    /// Every certificate in a PEM file, of which there has to be one.
    pub(crate) fn read_all(path: &CStr) -> Option<Vec<Owned<Self>>> {
        const NO_START_LINE: u64 = 9 << 23 | 108;
        let file = Bio::open(path)?;
        // SAFETY: the file is open, and the other arguments may be null.
        let next = || unsafe { PEM_read_bio_X509_AUX(&file, null_mut(), None, null_mut()) };
        ERR_set_mark();
        let all = Vec::from_iter(std::iter::from_fn(next));
        if all.is_empty() || ERR_peek_last_error() != NO_START_LINE {
            ERR_clear_last_mark();
            return None;
        }
        ERR_pop_to_mark();
        Some(all)
    }
}

impl Key {
    pub(crate) fn is(&self, kind: &CStr) -> bool {
        // SAFETY: the name is a string.
        unsafe { EVP_PKEY_is_a(self, kind.as_ptr()) == 1 }
    }

    /// Whether it has this number, and that is 1.
    pub(crate) fn has_one_for(&self, name: &CStr) -> bool {
        let mut number = None;
        // SAFETY: the name is a string, and we own what it makes.
        unsafe { EVP_PKEY_get_bn_param(self, name.as_ptr(), &mut number) };
        number.is_some_and(|number| BN_is_one(&number) == 1)
    }
}

impl Bio {
    pub(crate) fn open(path: &CStr) -> Option<Owned<Self>> {
        // SAFETY: both are strings.
        unsafe { BIO_new_file(path.as_ptr(), c"r".as_ptr()) }
    }

    /// Appends at most `most` bytes, and gives what `BIO_read` does.
    pub(crate) fn read(&self, into: &mut Vec<u8>, most: u16) -> c_int {
        into.reserve(most.into());
        // SAFETY: there is room for that many, and it has written as many as it says.
        unsafe {
            let read = BIO_read(
                self,
                into.spare_capacity_mut().as_mut_ptr().cast(),
                most.into(),
            );
            into.set_len(into.len() + read.clamp(0, most.into()) as usize);
            read
        }
    }

    pub(crate) fn write(&self, data: &[u8]) -> c_int {
        // SAFETY: it reads no more than that length.
        unsafe {
            BIO_write(
                self,
                data.as_ptr(),
                data.len().try_into().unwrap_or(c_int::MAX),
            )
        }
    }

    pub(crate) fn flush(&self) -> bool {
        // SAFETY: BIO_CTRL_FLUSH takes no argument.
        unsafe { BIO_ctrl(self, 11, 0, null_mut()) > 0 }
    }

    pub(crate) fn is_at_end(&self) -> bool {
        // SAFETY: BIO_CTRL_EOF takes no argument.
        unsafe { BIO_ctrl(self, 2, 0, null_mut()) > 0 }
    }

    pub(crate) fn should_retry(&self) -> bool {
        BIO_test_flags(self, 0x08) != 0
    }
}

pub(crate) type PasswordCallback = extern "C" fn(*mut c_char, c_int, c_int, *mut c_void) -> c_int;
pub(crate) type VerifyCallback = extern "C" fn(c_int, &Verification) -> c_int;

#[link(name = "libcrypto.so.3", modifiers = "+verbatim")]
unsafe extern "C" {
    pub(crate) safe fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
    pub(crate) safe fn OPENSSL_sk_new_null() -> *mut c_void;
    pub(crate) fn OPENSSL_sk_push(stack: *mut c_void, entry: *const c_void) -> c_int;
    pub(crate) fn OPENSSL_sk_free(stack: *mut c_void);
    fn OPENSSL_sk_value(stack: *mut c_void, at: c_int) -> *mut c_void;
    fn OPENSSL_sk_pop_free(stack: *mut c_void, free: *const c_void);
    pub(crate) fn CRYPTO_free(block: *mut u8, file: *const c_char, line: c_int);
    pub(crate) fn RAND_bytes(out: *mut u8, len: c_int) -> c_int;
    pub(crate) fn OBJ_txt2nid(name: *const c_char) -> c_int;

    pub(crate) safe fn ERR_set_mark() -> c_int;
    pub(crate) safe fn ERR_pop_to_mark() -> c_int;
    safe fn ERR_clear_last_mark() -> c_int;
    pub(crate) safe fn ERR_peek_last_error() -> u64;

    pub(crate) safe fn BIO_new_socket(fd: c_int, closes: c_int) -> Option<Owned<Bio>>;
    fn BIO_new_file(path: *const c_char, mode: *const c_char) -> Option<Owned<Bio>>;
    safe fn BIO_up_ref(bio: &Bio) -> c_int;
    safe fn BIO_test_flags(bio: &Bio, flags: c_int) -> c_int;
    fn BIO_read(bio: &Bio, out: *mut u8, len: c_int) -> c_int;
    fn BIO_write(bio: &Bio, data: *const u8, len: c_int) -> c_int;
    fn BIO_ctrl(bio: &Bio, command: c_int, number: c_long, pointer: *mut c_void) -> c_long;

    safe fn BN_is_one(number: &Bignum) -> c_int;
    safe fn EVP_PKEY_up_ref(key: &Key) -> c_int;
    fn EVP_PKEY_is_a(key: &Key, kind: *const c_char) -> c_int;
    fn EVP_PKEY_get_bn_param(
        key: &Key,
        name: *const c_char,
        out: &mut Option<Owned<Bignum>>,
    ) -> c_int;
    pub(crate) fn i2d_PUBKEY(key: &Key, out: Option<&mut *mut u8>) -> c_int;
    pub(crate) fn PEM_read_bio_PrivateKey(
        from: &Bio,
        reuse: *mut c_void,
        password: Option<PasswordCallback>,
        argument: *mut c_void,
    ) -> Option<Owned<Key>>;

    safe fn X509_up_ref(certificate: &X509) -> c_int;
    pub(crate) safe fn X509_get0_pubkey(certificate: &X509) -> Option<&Key>;
    pub(crate) safe fn X509_get_subject_name(certificate: &X509) -> &Name;
    pub(crate) safe fn X509_check_private_key(certificate: &X509, key: &Key) -> c_int;
    pub(crate) safe fn X509_cmp(one: &X509, other: &X509) -> c_int;
    pub(crate) fn i2d_X509(certificate: &X509, out: Option<&mut *mut u8>) -> c_int;
    fn d2i_X509(reuse: *mut c_void, next: &mut *const u8, len: c_long) -> Option<Owned<X509>>;
    fn PEM_read_bio_X509_AUX(
        from: &Bio,
        reuse: *mut c_void,
        password: Option<PasswordCallback>,
        argument: *mut c_void,
    ) -> Option<Owned<X509>>;
    pub(crate) safe fn X509_NAME_dup(name: &Name) -> Option<Owned<Name>>;
    pub(crate) safe fn X509_NAME_cmp(one: &Name, other: &Name) -> c_int;
    pub(crate) fn i2d_X509_NAME(name: &Name, out: Option<&mut *mut u8>) -> c_int;

    pub(crate) safe fn X509_STORE_new() -> Option<Owned<Store>>;
    pub(crate) safe fn X509_STORE_set_default_paths(store: &Store) -> c_int;
    pub(crate) fn X509_STORE_load_file(store: &Store, path: *const c_char) -> c_int;
    pub(crate) fn X509_STORE_load_path(store: &Store, path: *const c_char) -> c_int;

    pub(crate) safe fn X509_VERIFY_PARAM_new() -> Option<Owned<Param>>;
    pub(crate) safe fn X509_VERIFY_PARAM_set1(to: &Param, from: &Param) -> c_int;
    pub(crate) safe fn X509_VERIFY_PARAM_set_depth(param: &Param, depth: c_int);
    pub(crate) safe fn X509_VERIFY_PARAM_set_auth_level(param: &Param, level: c_int);

    pub(crate) safe fn X509_STORE_CTX_new() -> Option<Owned<Verification>>;
    pub(crate) fn X509_STORE_CTX_init(
        it: &Verification,
        store: &Store,
        leaf: &X509,
        others: &Stack<X509>,
    ) -> c_int;
    pub(crate) fn X509_STORE_CTX_set_default(it: &Verification, purpose: *const c_char) -> c_int;
    pub(crate) fn X509_STORE_CTX_set_ex_data(
        it: &Verification,
        at: c_int,
        data: *const c_void,
    ) -> c_int;
    pub(crate) safe fn X509_STORE_CTX_set_verify_cb(it: &Verification, callback: VerifyCallback);
    pub(crate) safe fn X509_STORE_CTX_get0_param(it: &Verification) -> &Param;
    pub(crate) safe fn X509_STORE_CTX_get_error(it: &Verification) -> c_int;
    pub(crate) safe fn X509_STORE_CTX_get1_chain(it: &Verification) -> Option<Owned<Stack<X509>>>;
    pub(crate) safe fn X509_verify_cert(it: &Verification) -> c_int;
    pub(crate) safe fn X509_verify_cert_error_string(error: c_long) -> Text<'static>;
}

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub(crate) fn get(self) -> Option<&'a CStr> {
        // SAFETY: only C makes one of these, under a contract that it is such a string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    pub(crate) fn lossy(self) -> std::borrow::Cow<'a, str> {
        self.get().unwrap_or_default().to_string_lossy()
    }
}

/// Bytes from a caller, who may give null for none.
///
/// # Safety
/// There are that many, and they last.
pub(crate) unsafe fn bytes<'a>(start: *const u8, len: impl TryInto<usize>) -> &'a [u8] {
    match len.try_into() {
        // SAFETY: the caller vouches for it.
        Ok(len) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, len) },
        _ => &[],
    }
}
