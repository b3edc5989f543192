//! Inputs that are left for later jobs.
//!
//! A record is sealed under its id. It holds the format's version, a frame with a [`Label`], and as
//! that frame's payload the values.

use attest::{Sealer, Tier, Zeroizing};
use eval_circuit::Hash;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::frame;
use crate::protocol::{Field, InputId, Terms};

const RECORD_NAME: &str = "eval input";
const FORMAT: u8 = 1;

/// What the values are, and what they may be used for.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) circuits: Vec<Hash>,
    pub(super) terms: Terms,
    pub(super) fields: Vec<Field>,
}

fn tier(id: InputId) -> Tier {
    match id.trusts_signer() {
        true => Tier::Signer,
        false => Tier::Measurement,
    }
}

pub(super) fn seal(
    sealer: &Sealer,
    trusts_signer: bool,
    label: &Label,
    values: &[u8],
) -> Outcome<(InputId, Vec<u8>)> {
    let mut id = InputId([trusts_signer.into(); 16]);
    graviola::random::fill(&mut id.0[1..]).map_err(|_| "there are no random numbers")?;
    let mut contents = Zeroizing::new(vec![FORMAT]);
    frame::put(&mut contents, label, values);
    let record = sealer.seal(tier(id), RECORD_NAME, &id.0, &contents);
    Ok((id, record.map_err(|error| error.to_string())?))
}

pub(super) fn open(
    sealer: &Sealer,
    id: InputId,
    record: &[u8],
) -> Outcome<(Label, Zeroizing<Vec<u8>>)> {
    let contents = sealer.open(tier(id), RECORD_NAME, &id.0, record);
    let contents = contents.map_err(|error| format!("cannot be opened: {error}"))?;
    let opened = contents.strip_prefix(&[FORMAT]).and_then(frame::decode);
    let (label, values) = opened.ok_or("was stored by a later version")?;
    Ok((label, values.to_vec().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_format_opens_under_its_own_id_alone() {
        let mut contents = [
            &[1, 84, 0, 0, 0, 1][..],
            &[7; 32],
            b"\x01\x01a",
            &[9; 32],
            b"\x01\x01o\x01\x01a\x02\x01\x01a\x08\x00xy",
        ]
        .concat();
        let (sealer, id) = (Sealer::unprotected(), InputId([1; 16]));
        let seal = |contents: &[u8]| {
            sealer
                .seal(Tier::Signer, "eval input", &id.0, contents)
                .unwrap()
        };
        let record = seal(&contents);
        let (label, values) = open(&sealer, id, &record).unwrap();
        let terms = Terms {
            roles: [("a".into(), [9; 32])].into(),
            outputs: [("o".into(), ["a".into()].into())].into(),
            batch: 2,
        };
        assert_eq!((label.circuits, label.terms), (vec![[7; 32]], terms));
        assert_eq!((label.fields[0].width, &values[..]), (8, &b"xy"[..]));

        assert!(open(&sealer, InputId([2; 16]), &record).is_err());
        contents[0] = 2;
        assert!(
            open(&sealer, id, &seal(&contents))
                .unwrap_err()
                .contains("later version")
        );
    }

    #[test]
    fn the_signer_cannot_forge_an_input_that_does_not_trust_it() {
        let (sealer, id) = (Sealer::unprotected(), InputId([0; 16]));
        let forged = sealer
            .seal(Tier::Signer, RECORD_NAME, &id.0, &[FORMAT])
            .unwrap();
        assert!(
            open(&sealer, id, &forged)
                .unwrap_err()
                .contains("other sealing tier")
        );
    }
}
