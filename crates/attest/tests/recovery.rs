//! A recovery copy may be opened years after it was made, so its bytes are pinned.

use attest::RecoveryKey;

/// Computed with libsodium from the layout in `docs/storage.md`.
const COPY: &str = "01a4e09292b651c278b9772c569f5fa9bb13d906b46ab68c9df9dc2b4409f8a2\
    094b63eb808c40030dbaaec0437243cefeef17e8e4742ddd29cfb17a6814dc69\
    44000000000000000000000000000000000000000000000000be86449a2ca86b\
    8f21a245270f12de5bb3deb19cdf83cb11";

#[test]
fn format_version_1_is_pinned() {
    let key = RecoveryKey::from_bytes(&[1; 32]);
    let copy = hex::decode(COPY).unwrap();
    assert_eq!(*key.open(&copy).unwrap(), b"identity");
    assert_eq!(key.public().copy(b"identity").unwrap(), copy);
}
