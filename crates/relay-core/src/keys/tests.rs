use super::*;
use crate::testing::{STORED_KEYS, at, keys, stored_keys};

#[test]
fn keys_in_format_1_open_whole() {
    let (identity, working) = stored_keys(0);
    assert_eq!(
        identity.fingerprint(),
        "8B174CD17370404E38EE8BDA3E191235D3F08751"
    );
    assert_eq!(identity.to_bytes().unwrap()[1..], STORED_KEYS[0].0[1..]);
    // Version 2 adds the next signing key, and a flag before the ntor key.
    let mut bytes = working.to_bytes().unwrap().to_vec();
    assert_eq!(
        *WorkingKeys::from_bytes(&bytes).unwrap().to_bytes().unwrap(),
        bytes
    );
    bytes.remove(
        bytes
            .windows(32)
            .position(|key| key == working.onion.ntor.as_bytes())
            .unwrap()
            - 1,
    );
    bytes.drain(41..73);
    assert_eq!(bytes[1..], STORED_KEYS[0].1[1..]);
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
        Identity::from_bytes(&[&[3], &identity[1..]].concat()).unwrap_err(),
        KeyError::Version(3)
    );
}

#[test]
fn the_signing_key_that_was_named_ahead_is_the_next_in_use() {
    let (identity, mut working) = stored_keys(0);
    let named = Keys::new(&identity, &working, at(0))
        .unwrap()
        .next_signing_key();
    working.renew(at(30 * DAY), &Directory::default()).unwrap();
    let keys = Keys::new(&identity, &working, at(30 * DAY)).unwrap();
    assert_eq!(Some(keys.signing().public().to_bytes()), named);
    assert_ne!(keys.next_signing_key(), named);
}

#[test]
fn only_interim_keys_cross_an_upgrade_and_they_are_then_only_the_previous_ones() {
    let ((identity, mut old), (_, mut new)) = (stored_keys(0), stored_keys(1));
    assert!(old.interim_keys().unwrap().is_none());
    assert!(old.set_interim(at(0), true).unwrap() && !old.set_interim(at(0), true).unwrap());
    let mut bytes = old.interim_keys().unwrap().unwrap();
    new.restore_interim_keys(&bytes).unwrap();
    assert!(new.set_interim(at(1), false).unwrap());
    let keys = Keys::new(&identity, &new, at(1)).unwrap();
    assert!(keys.ntor_secret(old.onion.ntor_public.as_bytes()).is_some());
    assert_ne!(keys.onion().ntor_public, old.onion.ntor_public);

    // Whoever holds the signer key can write this record, and must not pass a key off as born here.
    bytes[9] = 0;
    assert_eq!(new.restore_interim_keys(&bytes), Err(KeyError::Damaged));
}

#[test]
fn an_offline_identity_needs_its_own_unexpired_signing_key() {
    let (online, working) = stored_keys(0);
    let offline = |relay| {
        let keys = keys(relay);
        OfflineKey::new(
            &keys.signing().to_secret_key_bytes(),
            &keys.credentials().signing,
        )
        .unwrap()
    };
    let mut bytes = online.to_bytes().unwrap().to_vec();
    bytes.splice(bytes.len() - 64.., offline(0).master());
    let (identity, other) = (Identity::from_bytes(&bytes).unwrap(), stored_keys(1).1);
    assert_eq!(*identity.to_bytes().unwrap(), bytes);

    let certified = Keys::offline(&identity, &other, &offline(0), at(0)).unwrap();
    assert_eq!(
        (certified.credentials().id, certified.next_signing_key()),
        (keys(0).credentials().id, None)
    );
    for (outcome, why) in [
        (Keys::new(&identity, &working, at(0)), "is missing"),
        (
            Keys::offline(&identity, &other, &offline(1), at(0)),
            "is from another identity",
        ),
        (
            Keys::offline(&identity, &other, &offline(0), at(40 * DAY)),
            "has expired",
        ),
    ] {
        assert_eq!(outcome.unwrap_err(), KeyError::Offline(why));
    }
}

impl WorkingKeys {
    pub(crate) fn tls_key_for_tests(&self) -> ::rsa::RsaPrivateKey {
        ::rsa::pkcs8::DecodePrivateKey::from_pkcs8_der(&self.link.tls_pkcs8).unwrap()
    }
}
