//! `attest`'s sealing on the emulator's EGETKEY, from one run to another.

use enclave_loader::{EmulatedCpu, Enclave, EnclaveSize, Image, SignerKey};

use crate::probe::{self, ELF, IMAGE, SIGNER};

/// Seals in the usual probe, and tells what `later` makes of the signer's tier and the other.
fn opened_by(later: impl Fn() -> Enclave) -> [String; 2] {
    ["signer", "measurement"].map(|tier| {
        let record =
            probe::ask(probe::enclave(), &format!("seal {tier}"), b"secret", vec![]).unwrap();
        assert!(!record.windows(6).any(|window| window == b"secret"));
        let answer = probe::ask(later(), &format!("open {tier}"), &record, vec![]);
        String::from_utf8(answer.unwrap()).unwrap()
    })
}

fn opened_on(cpu: EmulatedCpu) -> [String; 2] {
    opened_by(|| probe::load(&IMAGE, &SIGNER, cpu.clone()))
}

#[test]
fn the_same_image_opens_both_tiers() {
    assert_eq!(opened_by(probe::enclave), ["secret"; 2]);
}

#[test]
fn another_image_opens_only_the_signers_tier() {
    let medium = Image::from_elf(&ELF, EnclaveSize::Medium).unwrap();
    let opened = opened_by(|| probe::load(&medium, &SIGNER, EmulatedCpu::default()));
    assert_eq!(opened, ["secret", "Unauthentic"]);
}

#[test]
fn another_signer_or_cpu_opens_neither_tier() {
    let signer = SignerKey::generate();
    let opened = opened_by(|| probe::load(&IMAGE, &signer, EmulatedCpu::default()));
    assert_eq!(opened, ["Unauthentic"; 2]);
    assert_eq!(
        opened_on(EmulatedCpu::default().with_secret([7; 32])),
        ["Unauthentic"; 2]
    );
}

#[test]
fn records_survive_a_microcode_update_but_not_its_reversal() {
    assert_eq!(
        opened_on(EmulatedCpu::default().with_svn([2; 16])),
        ["secret"; 2]
    );
    let mut older = [1; 16];
    older[3] = 0;
    assert_eq!(
        opened_on(EmulatedCpu::default().with_svn(older)),
        ["NewerCpu"; 2]
    );
}

#[test]
fn the_host_cannot_plant_a_clear_record() {
    let planted = attest::Sealer::unprotected().seal(attest::Tier::Signer, "probe", b"", b"known");
    let answer = probe::ask(probe::enclave(), "open signer", &planted.unwrap(), vec![]);
    assert_eq!(answer.unwrap(), b"NotSealed");
}
