//! Why a record could not be made or opened.

/// Why a record could not be made or opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SealError {
    /// The bytes do not start as a record does.
    #[error("it is not a Sealion record")]
    NotARecord,
    /// The record ends too early.
    #[error("the record is cut short")]
    Truncated,
    /// The record has a format version that this code does not know.
    #[error("the record has format version {0}, which this version of Sealion cannot read")]
    UnknownVersion(u8),
    /// The record belongs to the other tier.
    #[error("the record belongs to the other sealing tier")]
    WrongTier,
    /// An enclave was given a record in clear, which anyone could have written.
    #[error("the record is not sealed: it was written outside an enclave, so no enclave trusts it")]
    NotSealed,
    /// A sealed record was given to the unprotected sealer.
    #[error("the record is sealed to an enclave and cannot be read outside one")]
    Sealed,
    /// A record in clear fails its checksum.
    #[error("the record is damaged, or was written under another name or other settings")]
    BadChecksum,
    /// An encrypted record fails authentication. The cipher cannot tell the causes apart.
    #[error(
        "the record is damaged, or was sealed on another CPU, by another image or \
         enclave-signer key, or under another name or other settings"
    )]
    Unauthentic,
    /// The record's ISVSVN is above this enclave's.
    #[error("the record was sealed by an image with a later security version than this one")]
    NewerImage,
    /// The record's CPUSVN is beyond this CPU's.
    #[error("the record was sealed on another CPU, or under later microcode than this one runs")]
    NewerCpu,
    /// The key request names CPUSVN zero, whose keys every broken microcode can derive.
    #[error("the key request has a CPU security version of zero, which protects nothing")]
    ZeroCpuSvn,
    /// EGETKEY failed with this code.
    #[error("the CPU refused to derive the sealing key (EGETKEY error {0})")]
    KeyRefused(u32),
    /// A recovery copy does not open.
    #[error("it is damaged, or is for another recovery key")]
    OtherRecoveryKey,
    /// The random number generator failed.
    #[error("the random number generator failed: {0}")]
    NoEntropy(String),
}
