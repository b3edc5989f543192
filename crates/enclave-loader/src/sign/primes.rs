//! Picks the factors of a signer key.
//!
//! `rsa` draws primes without regard to the exponent, and with exponent 3 throws away three
//! pairs in four. Offering the primality test only suitable, sieved candidates is far quicker.

use num_bigint_dig::prime::probably_prime;
use rsa::BigUint;
use rsa::rand_core::{OsRng, RngCore};
use zeroize::Zeroizing;

use super::MODULUS_BITS;

const FACTOR_BYTES: usize = MODULUS_BITS / 16;
const SIEVE_LIMIT: usize = 1 << 16;
/// Candidates per random start. About one in 350 is prime.
const WINDOW: usize = 2048;
/// Miller-Rabin rounds before the Lucas test; FIPS 186-5, table B.1, asks for four at this size.
const ROUNDS: usize = 4;

/// A random prime that is 5 modulo 6, so that 3 does not divide its predecessor.
pub(super) fn random_factor() -> BigUint {
    loop {
        let mut bytes = Zeroizing::new([0; FACTOR_BYTES]);
        OsRng.fill_bytes(&mut *bytes);
        // With the two top bits set, the product of two factors has the full length.
        bytes[0] |= 0xc0;
        let start = Zeroizing::new(BigUint::from_bytes_be(&*bytes) / 6u32 * 6u32 + 5u32);
        let prime = survivors(&start)
            .map(|step| &*start + 6 * step as u64)
            .find(|candidate| probably_prime(candidate, ROUNDS));
        if let Some(prime) = prime.filter(|prime| prime.bits() == 8 * FACTOR_BYTES) {
            return prime;
        }
    }
}

/// Each `step` for which `start + 6 * step` has no small factor.
fn survivors(start: &BigUint) -> impl Iterator<Item = usize> + use<> {
    let mut composite = vec![false; SIEVE_LIMIT];
    let mut struck = vec![false; 6 * WINDOW];
    for divisor in (3..SIEVE_LIMIT).step_by(2) {
        if composite[divisor] {
            continue;
        }
        (divisor * divisor..SIEVE_LIMIT)
            .step_by(divisor)
            .for_each(|n| composite[n] = true);
        let remainder = (start % divisor as u64).to_bytes_be();
        let remainder = remainder
            .iter()
            .fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let first_multiple = (divisor - remainder) % divisor;
        (first_multiple..struck.len())
            .step_by(divisor)
            .for_each(|offset| struck[offset] = true);
    }
    (0..WINDOW).filter(move |step| !struck[6 * step])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sieve_strikes_all_composites_and_no_prime() {
        // Below the square of the sieve's limit, every composite has a small factor.
        let start = BigUint::from(600_000_005u32);
        let primes = (0..WINDOW).filter(|&step| probably_prime(&(&start + 6 * step as u64), 1));
        assert_eq!(
            survivors(&start).collect::<Vec<_>>(),
            primes.collect::<Vec<_>>()
        );
    }
}
