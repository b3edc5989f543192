use fastrand::Rng;

use super::*;

const TIERS: [Tier; 2] = [Tier::Signer, Tier::Measurement];

/// Derives keys by EGETKEY's rules.
#[derive(Clone, Copy)]
struct Model {
    cpu_secret: u8,
    measurement: u8,
    cpu_svn: u8,
    image_svn: u16,
}

const MODEL: Model = Model {
    cpu_secret: 1,
    measurement: 1,
    cpu_svn: 2,
    image_svn: 2,
};

impl Model {
    fn sealer(self) -> Sealer {
        Sealer {
            keys: Some(Arc::new(self)),
        }
    }
}

impl KeySource for Model {
    fn versions(&self) -> Versions {
        Versions {
            cpu: [self.cpu_svn; 16],
            image: self.image_svn,
        }
    }

    fn key(&self, tier: Tier, request: &KeyRequest) -> Result<Zeroizing<[u8; 16]>, SealError> {
        if request.versions.cpu.iter().any(|&svn| svn > self.cpu_svn) {
            return Err(SealError::NewerCpu);
        }
        if request.versions.image > self.image_svn {
            return Err(SealError::NewerImage);
        }
        let measurement = if tier == Tier::Measurement {
            self.measurement
        } else {
            0
        };
        let mut input = vec![self.cpu_secret, measurement];
        request.append_to(&mut input);
        Ok(Zeroizing::new(
            *Sha256::digest(input).first_chunk().unwrap(),
        ))
    }
}

fn bytes(rng: &mut Rng, max: usize) -> Vec<u8> {
    (0..rng.usize(..=max)).map(|_| rng.u8(..)).collect()
}

fn hand_over(tier: Tier, from: &Sealer, to: &Sealer) -> Result<(), SealError> {
    let record = from.seal(tier, "key", b"", b"secret")?;
    assert_eq!(*to.open(tier, "key", b"", &record)?, b"secret");
    Ok(())
}

#[test]
fn a_record_opens_only_with_its_own_tier_name_and_context() {
    let mut rng = Rng::with_seed(1);
    let sealers = [
        (MODEL.sealer(), SealError::Unauthentic),
        (Sealer::unprotected(), SealError::BadChecksum),
    ];
    for (sealer, mismatch) in sealers {
        for _ in 0..100 {
            let (context, plaintext) = (bytes(&mut rng, 40), bytes(&mut rng, 300));
            let mut tiers = TIERS;
            rng.shuffle(&mut tiers);
            let record = sealer.seal(tiers[0], "key", &context, &plaintext).unwrap();
            let open = |tier, name, context: &[u8]| sealer.open(tier, name, context, &record);
            assert_eq!(*open(tiers[0], "key", &context).unwrap(), plaintext);
            assert_eq!(open(tiers[1], "key", &context), Err(SealError::WrongTier));
            let longer = [b"y", &context[..]].concat();
            for (name, context) in [("kex", &context), ("key", &longer), ("ke", &longer)] {
                assert_eq!(open(tiers[0], name, context), Err(mismatch.clone()));
            }
        }
    }
}

#[test]
fn any_changed_missing_or_added_byte_is_refused() {
    let mut rng = Rng::with_seed(2);
    for sealer in [MODEL.sealer(), Sealer::unprotected()] {
        let record = sealer.seal(Tier::Signer, "key", b"", b"secret").unwrap();
        let refused = |record: &[u8]| sealer.open(Tier::Signer, "key", b"", record).is_err();
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= rng.u8(1..);
            assert!(refused(&changed) && refused(&record[..at]), "byte {at}");
            assert!(refused(
                &[&record[..at], &bytes(&mut rng, 200), &[0xff; 8]].concat()
            ));
        }
        assert!(refused(&[&record[..], &[0]].concat()));
    }
}

#[test]
fn sealing_hides_the_contents_and_never_repeats_a_key_id_or_nonce() {
    let seal = || {
        MODEL
            .sealer()
            .seal(Tier::Signer, "key", b"", b"secret")
            .unwrap()
    };
    let (first, second) = (seal(), seal());
    assert!(!first.windows(6).any(|window| window == b"secret"));
    assert_ne!(first[29..61], second[29..61]);
    assert_ne!(first[61..85], second[61..85]);
}

#[test]
fn clear_and_sealed_records_do_not_cross_modes() {
    let (enclave, clear) = (MODEL.sealer(), Sealer::unprotected());
    for tier in TIERS {
        assert_eq!(hand_over(tier, &clear, &enclave), Err(SealError::NotSealed));
        assert_eq!(hand_over(tier, &enclave, &clear), Err(SealError::Sealed));
    }
}

#[test]
fn records_survive_upgrades_as_their_tier_allows_but_no_downgrade() {
    use SealError::*;
    let cases = [
        (
            Model {
                measurement: 2,
                image_svn: 3,
                ..MODEL
            },
            [Ok(()), Err(Unauthentic)],
        ),
        (
            Model {
                cpu_svn: 3,
                ..MODEL
            },
            [Ok(()), Ok(())],
        ),
        (
            Model {
                cpu_svn: 1,
                ..MODEL
            },
            [Err(NewerCpu), Err(NewerCpu)],
        ),
        (
            Model {
                image_svn: 1,
                ..MODEL
            },
            [Err(NewerImage), Err(NewerImage)],
        ),
        (
            Model {
                cpu_secret: 2,
                ..MODEL
            },
            [Err(Unauthentic), Err(Unauthentic)],
        ),
    ];
    for (later, expected) in cases {
        assert_eq!(
            TIERS.map(|tier| hand_over(tier, &MODEL.sealer(), &later.sealer())),
            expected
        );
    }
}

#[test]
fn cpusvn_zero_is_never_requested() {
    let mut record = MODEL.sealer().seal(Tier::Signer, "key", b"", b"").unwrap();
    record[11..27].fill(0);
    assert_eq!(
        MODEL.sealer().open(Tier::Signer, "key", b"", &record),
        Err(SealError::ZeroCpuSvn)
    );
    let zero = Model {
        cpu_svn: 0,
        ..MODEL
    }
    .sealer();
    assert_eq!(
        zero.seal(Tier::Signer, "key", b"", b""),
        Err(SealError::ZeroCpuSvn)
    );
}

#[test]
fn foreign_bytes_and_later_formats_are_named() {
    let open = |record: &[u8]| Sealer::unprotected().open(Tier::Signer, "key", b"", record);
    assert_eq!(
        open(b"== ed25519v1-secret: type0 =="),
        Err(SealError::NotARecord)
    );
    assert_eq!(
        open(b"sealion\0\x02\0\x01"),
        Err(SealError::UnknownVersion(2))
    );
    assert_eq!(open(b""), Err(SealError::Truncated));
}

/// The expected bytes were computed from the documented layout with libsodium.
#[test]
fn format_version_1_is_pinned() {
    const SEALED: &str = "7365616c696f6e00010102020202020202020202020202020202020200030303\
        0303030303030303030303030303030303030303030303030303030303040404\
        040404040404040404040404040404040404040404b55ef4c7b84d589dd830f0\
        aaf86fc63e6d970f5bda58";
    const CLEAR: &str = "7365616c696f6e00010001736563726574f74588efd6f90ab24e509a42fa39b4\
        c53502afefb9333ccf5d6fa97407fb1973";

    let request = KeyRequest {
        versions: MODEL.versions(),
        key_id: [3; 32],
    };
    let key = record_key(&MODEL, Tier::Measurement, &request, b"settings").unwrap();
    let sealed = encrypt(
        Tier::Measurement,
        &request,
        &key,
        &[4; 24],
        "ntor",
        b"secret",
    );
    assert_eq!(hex::encode(&sealed), SEALED);
    let opened = MODEL
        .sealer()
        .open(Tier::Measurement, "ntor", b"settings", &sealed);
    assert_eq!(*opened.unwrap(), b"secret");

    let clear = Sealer::unprotected().seal(Tier::Signer, "identity", b"settings", b"secret");
    assert_eq!(hex::encode(clear.unwrap()), CLEAR);
}
