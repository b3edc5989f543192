use super::*;
use crate::testing::{STORED_KEYS, stored_keys};

#[test]
fn keys_in_format_1_open_whole() {
    let (identity, working) = stored_keys(0);
    assert_eq!(
        identity.fingerprint(),
        "8B174CD17370404E38EE8BDA3E191235D3F08751"
    );
    assert_eq!(**identity.to_bytes().unwrap(), *STORED_KEYS[0].0);
    assert_eq!(**working.to_bytes().unwrap(), *STORED_KEYS[0].1);
}

#[test]
fn keys_that_are_cut_short_or_too_long_or_too_new_are_refused() {
    let (identity, working) = STORED_KEYS[0];
    for len in (0..working.len()).step_by(13) {
        assert_eq!(
            WorkingKeys::from_bytes(&working[..len]).unwrap_err(),
            KeyError::Damaged
        );
    }
    assert_eq!(
        Identity::from_bytes(&[identity, &[0]].concat()).unwrap_err(),
        KeyError::Damaged
    );
    assert_eq!(
        Identity::from_bytes(&[&[2], &identity[1..]].concat()).unwrap_err(),
        KeyError::Version(2)
    );
}

impl WorkingKeys {
    pub(crate) fn tls_key_for_tests(&self) -> ::rsa::RsaPrivateKey {
        ::rsa::pkcs8::DecodePrivateKey::from_pkcs8_der(&self.link.tls_pkcs8).unwrap()
    }
}
