//! `memcpy`, `memmove` and `memset` with AVX2. They take effect in a program that names this crate.
//!
//! The target's own are three string instructions each, which take longer to start than a cell takes
//! to copy. These are plain Rust, so the compiler hardens them against LVI like all else. The
//! standard library reaches the host's memory by other means.

#![no_std]
// Otherwise the compiler could turn these loops into calls to themselves.
#![no_builtins]
#![allow(unsafe_code)]

use core::arch::x86_64::{__m128i, __m256i};
use core::ffi::c_int;
use core::mem::MaybeUninit;

type Vector = __m256i;

const VECTOR: usize = size_of::<Vector>();
/// What one turn of a loop moves.
const BLOCK: usize = 4 * VECTOR;

/// # Safety
/// As in C.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the caller vouches for both ranges.
    unsafe { copy(to, from, len) };
    to
}

/// # Safety
/// As in C.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the caller vouches for both ranges.
    unsafe { copy(to, from, len) };
    to
}

/// # Safety
/// As in C.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memset(to: *mut u8, byte: c_int, len: usize) -> *mut u8 {
    // SAFETY: any bytes are a vector.
    let value: Vector = unsafe { core::mem::transmute([byte as u8; VECTOR]) };
    if len <= VECTOR {
        // SAFETY: `value` is long enough, and the caller vouches for the rest.
        unsafe { copy_short(to, (&raw const value).cast(), len) };
        return to;
    }
    let mut at = 0;
    while at < len - VECTOR {
        // SAFETY: this ends within `len`.
        unsafe { store(to, at, value) };
        at += VECTOR - (to.addr() + at) % VECTOR;
    }
    // SAFETY: as above.
    unsafe { store(to, len - VECTOR, value) };
    to
}

/// The ranges may overlap: no byte is read after it may have been written.
#[inline(always)]
unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each access lies within the first `len` bytes.
    unsafe {
        if len <= VECTOR {
            return copy_short(to, from, len);
        } else if len <= 2 * VECTOR {
            return copy_ends::<Vector>(to, from, len);
        } else if len <= BLOCK {
            let places = [0, VECTOR, len - 2 * VECTOR, len - VECTOR];
            return store_four(to, places, load_four(from, places));
        }
        let (head, tail) = (
            load_four(from, block(0)),
            load_four(from, block(len - BLOCK)),
        );
        // The stores in between are aligned, and go in the direction that spares the source.
        if to.addr().wrapping_sub(from.addr()) >= len {
            let mut at = BLOCK - to.addr() % VECTOR;
            while at + BLOCK < len {
                store_four(to, block(at), load_four(from, block(at)));
                at += BLOCK;
            }
        } else {
            let mut end = len - (to.addr() + len) % VECTOR;
            while end > BLOCK {
                end -= BLOCK;
                store_four(to, block(end), load_four(from, block(end)));
            }
        }
        store_four(to, block(0), head);
        store_four(to, block(len - BLOCK), tail);
    }
}

/// The places of a block's vectors. One by one they stay in registers, as an array would not.
#[inline(always)]
fn block(at: usize) -> [usize; 4] {
    [at, at + VECTOR, at + 2 * VECTOR, at + 3 * VECTOR]
}

#[inline(always)]
unsafe fn load_four(from: *const u8, [a, b, c, d]: [usize; 4]) -> [MaybeUninit<Vector>; 4] {
    // SAFETY: the caller vouches for the places.
    unsafe { [load(from, a), load(from, b), load(from, c), load(from, d)] }
}

#[inline(always)]
unsafe fn store_four(to: *mut u8, at: [usize; 4], [a, b, c, d]: [MaybeUninit<Vector>; 4]) {
    // SAFETY: the caller vouches for the places.
    unsafe {
        store(to, at[0], a);
        store(to, at[1], b);
        store(to, at[2], c);
        store(to, at[3], d);
    }
}

/// For up to one vector.
#[inline(always)]
unsafe fn copy_short(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each length is from one to two of its type.
    unsafe {
        match len {
            16.. => copy_ends::<__m128i>(to, from, len),
            8.. => copy_ends::<u64>(to, from, len),
            4.. => copy_ends::<u32>(to, from, len),
            2.. => copy_ends::<u16>(to, from, len),
            1 => copy_ends::<u8>(to, from, len),
            0 => {}
        }
    }
}

/// For a length from one `T` to two.
#[inline(always)]
unsafe fn copy_ends<T>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both lie within `len`.
    unsafe {
        let (head, tail) = (load::<T>(from, 0), load::<T>(from, last));
        store(to, 0, head);
        store(to, last, tail);
    }
}

#[inline(always)]
unsafe fn load<T>(from: *const u8, at: usize) -> MaybeUninit<T> {
    // SAFETY: the caller vouches for the range.
    unsafe { from.add(at).cast::<MaybeUninit<T>>().read_unaligned() }
}

#[inline(always)]
unsafe fn store<T>(to: *mut u8, at: usize, value: T) {
    // SAFETY: the caller vouches for the range.
    unsafe { to.add(at).cast::<T>().write_unaligned(value) }
}
