//! Against C tor's documents, and against noise.

use super::*;
use crate::document::Descriptor;
use crate::testing::{DESCRIPTOR, EXTRA_INFO, NOW, VOTE};

#[test]
fn a_descriptor_gives_the_microdescriptor_that_c_tor_made_of_it() {
    let descriptor = Descriptor::verify(DESCRIPTOR, NOW).unwrap();
    assert_eq!(
        &*descriptor.microdescriptors[1].text,
        include_str!("../testing/microdescriptor.txt")
    );
    assert_eq!(descriptor.check_extra_info(EXTRA_INFO), Ok(()));
}

#[test]
fn a_change_to_any_signed_byte_is_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    let descriptor = Descriptor::verify(DESCRIPTOR, NOW).unwrap();
    type Check<'a> = &'a dyn Fn(&str) -> bool;
    let checks: [(&str, Check<'_>); 3] = [
        (VOTE, &|text| Vote::parse(text).is_ok()),
        (DESCRIPTOR, &|text| Descriptor::verify(text, NOW).is_ok()),
        (EXTRA_INFO, &|text| {
            descriptor.check_extra_info(text).is_ok()
        }),
    ];
    for (text, is_taken) in checks {
        assert!(is_taken(text));
        let signed = text.rfind("-signature").unwrap();
        for _ in 0..100 {
            let (mut bytes, at) = (text.as_bytes().to_vec(), rng.usize(..signed));
            bytes[at] ^= rng.u8(1..128);
            assert!(!is_taken(str::from_utf8(&bytes).unwrap()), "at {at}");
        }
    }
}

#[test]
fn a_date_before_1970_never_reaches_arti() {
    // Arti would name the missing key, if it were asked first.
    let descriptor = DESCRIPTOR
        .replace("\npublished 2026", "\npublished 1969")
        .replace("\nsigning-key", "\nx-signing-key");
    assert_eq!(
        Descriptor::verify(&descriptor, NOW).err(),
        Some(Error::new("its published line is malformed"))
    );
    for keyword in ["dir-key-published", "dir-key-expires"] {
        let vote = VOTE.replace(&format!("{keyword} 20"), &format!("{keyword} 19"));
        assert_eq!(
            Vote::parse(&vote).unwrap_err().to_string(),
            format!("its {keyword} line is malformed")
        );
    }
}

#[test]
fn a_consensus_needs_a_majority_of_distinct_voters() {
    let vote = Vote::parse(VOTE).unwrap();
    let cause = |count, authorities| {
        Consensus::compute(&vec![vote.clone(); count], authorities)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(cause(1, 2), "there are votes from 1 of 2 authorities");
    assert_eq!(cause(2, 3), "two votes are from one authority");
}

#[test]
fn a_request_is_granted_only_by_its_own_identity_and_only_unchanged() {
    let [identity, key] = &KEYS[0];
    let request = key.request(&identity.fingerprint(), address(0)).unwrap();
    let certify =
        |identity: &VotingKey, request: &str| identity.certify(request, time(0), time(DAY));
    assert!(
        certify(&KEYS[1][0], &request)
            .unwrap_err()
            .to_string()
            .starts_with("it is for the identity")
    );
    let other = KEYS[1][1]
        .request(&identity.fingerprint(), address(0))
        .unwrap();
    let spliced = [
        request.split_once("dir-key-crosscert").unwrap().0,
        "dir-key-crosscert",
        other.split_once("dir-key-crosscert").unwrap().1,
    ];
    assert!(certify(identity, &spliced.concat()).is_err());
    assert!(Signer::new(KEYS[1][1].clone(), certify(identity, &request).unwrap()).is_err());
}

#[test]
fn seeded_noise_harms_no_parser() {
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..600 {
        let byte = |at: usize| match at % 4 {
            3 if round % 2 == 0 => rng.choice(*b" \n0,=-:9r").unwrap(),
            _ => rng.u8(..),
        };
        testing::fuzz(&(0..round % 40).map(byte).collect::<Vec<_>>());
    }
}
