//! Signer keys, and the checks that EINIT makes.

use enclave_loader::{
    EmulatedCpu, Enclave, EnclaveSize, Error, Image, Platform, Signature, SignerKey,
};
use rsa::pkcs1::EncodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, LineEnding};
use rsa::{BigUint, RsaPrivateKey};

use crate::probe::{ELF, IMAGE, SIGNER};

fn load(signature: &Signature) -> Result<Enclave, Error> {
    Enclave::load(
        &IMAGE,
        signature,
        Platform::Emulated(EmulatedCpu::default()),
    )
}

#[test]
fn a_change_to_any_field_of_a_signature_is_refused() {
    let good = SIGNER.sign(&IMAGE).as_bytes().to_vec();
    load(&Signature::from_bytes(&good).unwrap()).unwrap();
    // The offset of each field in the SDM.
    for at in [
        0, 16, 20, 24, 40, 44, 128, 512, 516, 900, 904, 928, 944, 960, 1024, 1026, 1028, 1040, 1424,
    ] {
        let mut bad = good.clone();
        bad[at] ^= 2;
        let outcome = load(&Signature::from_bytes(&bad).unwrap());
        assert!(
            matches!(outcome, Err(Error::BadSignature(_))),
            "byte {at}: {outcome:?}"
        );
    }
    assert!(Signature::from_bytes(&good[1..]).is_err());
}

#[test]
fn a_signature_for_another_image_is_refused() {
    let medium = Image::from_elf(&ELF, EnclaveSize::Medium).unwrap();
    assert!(matches!(
        load(&SIGNER.sign(&medium)),
        Err(Error::WrongMeasurement)
    ));
}

#[test]
fn a_signature_forbids_debugging_allows_avx_and_has_the_sdms_quotients() {
    let signature = SIGNER.sign(&IMAGE);
    let bytes = signature.as_bytes();
    assert_eq!(
        bytes[928..944],
        [4u64.to_le_bytes(), 7u64.to_le_bytes()].concat()
    );
    assert_eq!(bytes[944..960], [0xff; 16]);
    assert_eq!(signature.mrsigner(), SIGNER.mrsigner());

    let [m, s, q1, q2] =
        [128, 516, 1040, 1424].map(|at| BigUint::from_bytes_le(&bytes[at..][..384]));
    assert_eq!(q1, &s * &s / &m);
    assert_eq!(q2, (&s * &s * &s - q1 * &s * &m) / &m);
}

#[test]
fn a_key_is_read_back_from_either_pem_form() {
    let pkcs8 = SIGNER.to_pem();
    let pkcs1 = RsaPrivateKey::from_pkcs8_pem(&pkcs8)
        .unwrap()
        .to_pkcs1_pem(LineEnding::LF)
        .unwrap();
    for pem in [pkcs8, pkcs1] {
        assert_eq!(
            SignerKey::from_pem(&pem).unwrap().mrsigner(),
            SIGNER.mrsigner()
        );
    }
}

#[test]
fn a_key_that_sgx_would_not_take_is_refused_with_the_reason() {
    let short = RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 512).unwrap();
    let error = SignerKey::from_pem(&short.to_pkcs1_pem(LineEnding::LF).unwrap()).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("it has 512 bits and exponent 65537"),
        "{error}"
    );
    assert!(matches!(
        SignerKey::from_pem("nonsense"),
        Err(Error::BadSignerKey(_))
    ));
}
