//! Stands in for Intel and its quoting enclave, under a root whose key is public.

mod certificates;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use dcap_qvl::{INTEL_QE_VENDOR_ID, QuoteCollateralV3};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) use self::certificates::root_certificate;
use self::certificates::{Entity, FMSPC, PCE_SVN};
use crate::quote::{HEADER_START, PCK_CHAIN, REPORT_LEN, field, rfc3339};
use crate::{Collateral, CollateralPart, Quote, Refusal, TcbStatus};

const QE_SIGNER: [u8; 32] = *b"sealion's test quoting enclave..";
const QE_SVN: u8 = 8;
/// INIT and PROVISIONKEY.
const QE_ATTRIBUTES: u8 = 0x11;

/// Makes quotes and collateral in Intel's formats. They prove nothing, and go through the same
/// verifier as real ones. Start from [`TestPlatform::new`] and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TestPlatform {
    /// The CPU's security version.
    pub cpu_svn: [u8; 16],
    /// What the collateral says of that version.
    pub status: TcbStatus,
    /// The advisories that it lists.
    pub advisories: Vec<String>,
    /// Its evaluation number.
    pub evaluation: u32,
    /// When each part is valid, in the order of [`CollateralPart::ALL`].
    pub dates: [Range<SystemTime>; 4],
    /// Whether the PCK CRL lists this CPU.
    pub is_revoked: bool,
}

impl TestPlatform {
    /// A platform that is up to date, whose collateral was issued an hour ago, for 30 days.
    pub fn new(now: SystemTime) -> Self {
        let issued = now - Duration::from_secs(3600);
        Self {
            cpu_svn: [1; 16],
            status: TcbStatus::UpToDate,
            advisories: Vec::new(),
            evaluation: 1000,
            dates: CollateralPart::ALL.map(|_| issued..issued + Duration::from_secs(30 * 86_400)),
            is_revoked: false,
        }
    }

    /// Signs a report's body, whoever made it.
    pub fn quote(&self, report: &[u8; REPORT_LEN]) -> Result<Quote, Refusal> {
        let (attestation_key, authentication) = (Entity::AttestationKey.signer()?, [0x5e; 32]);
        let public = &attestation_key.point[1..];
        let mut own_report = [0; REPORT_LEN];
        own_report[..16].copy_from_slice(&self.cpu_svn);
        own_report[field::MRSIGNER..][..32].copy_from_slice(&QE_SIGNER);
        own_report[field::REPORTDATA..][..32]
            .copy_from_slice(&Sha256::digest([public, &authentication].concat()));
        for (at, value) in [
            (field::ATTRIBUTES, QE_ATTRIBUTES),
            (field::ISVPRODID, 1),
            (field::ISVSVN, QE_SVN),
        ] {
            own_report[at] = value;
        }

        let signed = [
            &HEADER_START[..],
            &[QE_SVN, 0, PCE_SVN, 0],
            &INTEL_QE_VENDOR_ID,
            &[0; 20],
            report,
        ]
        .concat();
        let chain = self.chain(&[Entity::Cpu, Entity::PckCa, Entity::Root])? + "\0";
        let proof: [&[u8]; 9] = [
            &attestation_key.sign_raw(&signed),
            public,
            &own_report,
            &Entity::Cpu.signer()?.sign_raw(&own_report),
            &(authentication.len() as u16).to_le_bytes(),
            &authentication,
            &PCK_CHAIN.to_le_bytes(),
            &(chain.len() as u32).to_le_bytes(),
            chain.as_bytes(),
        ];
        let proof = proof.concat();
        Quote::from_bytes(&[&signed[..], &(proof.len() as u32).to_le_bytes(), &proof].concat())
    }

    /// What a PCCS would have for this platform.
    pub fn collateral(&self) -> Result<Collateral, Refusal> {
        let [root_dates, pck_dates, tcb_dates, qe_dates] = &self.dates;
        let components = self.cpu_svn.map(|svn| json!({ "svn": svn }));
        let tcb_info = self.document(tcb_dates, json!({
            "id": "SGX", "version": 3, "fmspc": hex::encode(FMSPC), "pceId": "0000", "tcbType": 0,
            "tcbLevels": [{
                "tcb": { "sgxtcbcomponents": components, "pcesvn": PCE_SVN },
                "tcbDate": rfc3339(tcb_dates.start),
                "tcbStatus": self.status.to_string(),
                "advisoryIDs": self.advisories,
            }],
        }));
        let qe_identity = self.document(
            qe_dates,
            json!({
                "id": "QE", "version": 2, "mrsigner": hex::encode(QE_SIGNER), "isvprodid": 1,
                "miscselect": "00000000", "miscselectMask": "FFFFFFFF",
                "attributes": format!("{QE_ATTRIBUTES:02X}{:030}", 0),
                "attributesMask": "FBFFFFFFFFFFFFFF0000000000000000",
                "tcbLevels": [{
                    "tcb": { "isvsvn": QE_SVN },
                    "tcbDate": rfc3339(qe_dates.start),
                    "tcbStatus": "UpToDate",
                }],
            }),
        );
        let (signer, signers_chain) = (
            Entity::TcbSigner.signer()?,
            self.chain(&[Entity::TcbSigner, Entity::Root])?,
        );
        Collateral::new(QuoteCollateralV3 {
            pck_crl_issuer_chain: self.chain(&[Entity::PckCa, Entity::Root])?,
            root_ca_crl: Entity::Root.revocation_list(root_dates, None)?,
            pck_crl: Entity::PckCa
                .revocation_list(pck_dates, self.is_revoked.then_some(Entity::Cpu))?,
            tcb_info_issuer_chain: signers_chain.clone(),
            tcb_info_signature: signer.sign_raw(tcb_info.as_bytes()),
            tcb_info,
            qe_identity_issuer_chain: signers_chain,
            qe_identity_signature: signer.sign_raw(qe_identity.as_bytes()),
            qe_identity,
            pck_certificate_chain: None,
        })
    }

    fn document(&self, dates: &Range<SystemTime>, mut fields: Value) -> String {
        fields["issueDate"] = rfc3339(dates.start).into();
        fields["nextUpdate"] = rfc3339(dates.end).into();
        fields["tcbEvaluationDataNumber"] = self.evaluation.into();
        fields.to_string()
    }

    fn chain(&self, entities: &[Entity]) -> Result<String, Refusal> {
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let block = |entity: &Entity| {
            Ok(pem::encode_config(
                &pem::Pem::new("CERTIFICATE", entity.certificate(self.cpu_svn)?),
                unix,
            ))
        };
        entities.iter().map(block).collect()
    }
}

/// The body of a report that no enclave has made, for [`TestPlatform::quote`].
pub fn test_report(measurement: [u8; 32], data: [u8; 64], is_debug: bool) -> [u8; REPORT_LEN] {
    const INIT_AND_MODE64: u8 = 5;
    let mut report = [0; REPORT_LEN];
    report[field::ATTRIBUTES] = INIT_AND_MODE64 | if is_debug { field::DEBUG_BIT } else { 0 };
    report[field::MRENCLAVE..][..32].copy_from_slice(&measurement);
    report[field::REPORTDATA..].copy_from_slice(&data);
    report
}
