//! The test root's certificates, in the profile of Intel's "SGX PCK Certificate and CRL" document.

use std::ops::Range;
use std::time::SystemTime;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CustomExtension, DnType,
    IsCa, Issuer, KeyIdMethod, KeyUsagePurpose, RevokedCertParams, SerialNumber,
};
use sha2::{Digest, Sha256};
use yasna::DERWriter;
use yasna::models::ObjectIdentifier;

use crate::Refusal;
use crate::signer::{Signer, not_made};

pub(super) const FMSPC: [u8; 6] = *b"sealio";
pub(super) const PCE_SVN: u8 = 13;
const SGX_EXTENSION: [u64; 7] = [1, 2, 840, 113_741, 1, 13, 1];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entity {
    Root = 1,
    PckCa,
    TcbSigner,
    Cpu,
    AttestationKey,
}

/// It is the same everywhere, and has to stay so.
pub(crate) fn root_certificate() -> Result<Vec<u8>, Refusal> {
    Entity::Root.certificate([0; 16])
}

impl Entity {
    fn name(self) -> &'static str {
        match self {
            Self::Root => "Sealion Test Root CA",
            Self::PckCa => "Sealion Test PCK Processor CA",
            Self::TcbSigner => "Sealion Test TCB Signing",
            Self::Cpu => "Sealion Test PCK Certificate",
            Self::AttestationKey => "Sealion Test Attestation Key",
        }
    }

    pub(super) fn signer(self) -> Result<Signer, Refusal> {
        Signer::new(&Sha256::digest(self.name()).into())
    }

    fn serial(self) -> SerialNumber {
        (self as u64).into()
    }

    fn params(self) -> CertificateParams {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, self.name());
        params.serial_number = Some(self.serial());
        params.key_identifier_method = KeyIdMethod::PreSpecified(vec![self as u8]);
        (params.not_before, params.not_after) = (
            rcgen::date_time_ymd(2018, 1, 1),
            rcgen::date_time_ymd(2199, 1, 1),
        );
        if matches!(self, Self::Root | Self::PckCa) {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        } else {
            params.is_ca = IsCa::ExplicitNoCa;
        }
        params
    }

    pub(super) fn certificate(self, cpu_svn: [u8; 16]) -> Result<Vec<u8>, Refusal> {
        let (mut params, mut issuer) = (self.params(), Self::Root);
        if self == Self::Cpu {
            issuer = Self::PckCa;
            params.custom_extensions = vec![CustomExtension::from_oid_content(
                &SGX_EXTENSION,
                sgx_extension(cpu_svn),
            )];
        }
        let certificate = params.signed_by(
            &self.signer()?,
            &Issuer::new(issuer.params(), issuer.signer()?),
        );
        Ok(certificate.map_err(not_made)?.der().to_vec())
    }

    pub(super) fn revocation_list(
        self,
        dates: &Range<SystemTime>,
        revoked: Option<Self>,
    ) -> Result<Vec<u8>, Refusal> {
        let entry = |entity: Self| RevokedCertParams {
            serial_number: entity.serial(),
            revocation_time: dates.start.into(),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: dates.start.into(),
            next_update: dates.end.into(),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.map(entry).into_iter().collect(),
            key_identifier_method: self.params().key_identifier_method,
        };
        let list = list.signed_by(&Issuer::new(self.params(), self.signer()?));
        Ok(list.map_err(not_made)?.der().to_vec())
    }
}

fn sgx_extension(cpu_svn: [u8; 16]) -> Vec<u8> {
    yasna::construct_der(|out| {
        out.write_sequence(|fields| {
            entry(fields.next(), &[1], |ppid| ppid.write_bytes(&[0; 16]));
            entry(fields.next(), &[2], |tcb| {
                tcb.write_sequence(|versions| {
                    for (number, svn) in (1..).zip(cpu_svn.into_iter().chain([PCE_SVN])) {
                        entry(versions.next(), &[2, number], |value| value.write_u8(svn));
                    }
                    entry(versions.next(), &[2, 18], |value| {
                        value.write_bytes(&cpu_svn)
                    });
                });
            });
            entry(fields.next(), &[3], |pce_id| pce_id.write_bytes(&[0; 2]));
            entry(fields.next(), &[4], |fmspc| fmspc.write_bytes(&FMSPC));
            entry(fields.next(), &[5], |sgx_type| sgx_type.write_enum(0));
        });
    })
}

fn entry(out: DERWriter<'_>, arcs: &[u64], value: impl FnOnce(DERWriter<'_>)) {
    out.write_sequence(|pair| {
        pair.next()
            .write_oid(&ObjectIdentifier::new([&SGX_EXTENSION, arcs].concat()));
        value(pair.next());
    });
}
