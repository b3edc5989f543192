//! An authority's voting keys: the one in use, and the next, which waits for its certificate.

use std::net::SocketAddrV4;

use attest::WorkingKey;
use dirauth::{Signer, VotingKey};
use host_link::{AuthorityEvent, Fatal, KeyFile, LogEvent, ToHost};
use zeroize::Zeroizing;

use crate::port::Port;
use crate::settings::AuthoritySettings;
use crate::vault::{Vault, await_saved, key_failure};

const VERSION: u8 = 1;

pub(crate) struct VotingKeys {
    /// Both were born inside.
    current: Option<VotingKey>,
    next: VotingKey,
    /// The key that the certificate names, which may be an imported one.
    pub(crate) signer: Option<Signer>,
}

impl VotingKeys {
    /// Returns once they are on disk, with the request for the next one's certificate.
    pub(crate) fn open(
        port: &mut Port,
        vault: &Vault,
        settings: &AuthoritySettings,
    ) -> Result<Self, Fatal> {
        let stored = vault
            .load_voting_keys(port)?
            .map(|bytes| Self::from_bytes(&bytes?));
        if let Some(Err(cause)) = &stored {
            port.log(LogEvent::Authority(AuthorityEvent::VotingKeysLost(
                cause.clone(),
            )));
        }
        let mut keys = match stored {
            Some(Ok(keys)) => keys,
            _ => Self {
                current: None,
                next: VotingKey::generate().map_err(key_failure)?,
                signer: None,
            },
        };
        keys.follow_certificate(port, vault, settings)?;
        for file in keys.save(port, vault, settings)? {
            await_saved(port, file)?;
        }
        Ok(keys)
    }

    /// Changes to the key that the certificate names, and says whether the keys need saving. With a
    /// certificate that will not do, the last one stays in use.
    pub(crate) fn follow_certificate(
        &mut self,
        port: &mut Port,
        vault: &Vault,
        settings: &AuthoritySettings,
    ) -> Result<bool, Fatal> {
        let signer = match self.choose(vault, settings) {
            Ok(signer) => signer,
            Err(cause) => {
                port.log(LogEvent::Authority(AuthorityEvent::CertificateUnusable(
                    cause,
                )));
                return Ok(false);
            }
        };
        let (before, is_next) = (self.claim(), signer.key().digest() == self.next.digest());
        if is_next {
            self.current = Some(std::mem::replace(
                &mut self.next,
                VotingKey::generate().map_err(key_failure)?,
            ));
        }
        let fingerprint = hex::encode_upper(self.signer.insert(signer).key().fingerprint());
        if let Some(claim) = self.claim().filter(|claim| Some(*claim) != before) {
            port.log(LogEvent::Authority(AuthorityEvent::VotingKey(
                fingerprint,
                claim.is_born_inside,
            )));
        }
        Ok(is_next)
    }

    fn choose(&self, vault: &Vault, settings: &AuthoritySettings) -> Result<Signer, String> {
        let certificate = settings
            .certificate
            .as_ref()
            .ok_or("there is no such file")?;
        if settings
            .own(&vault.rsa_identity())
            .is_none_or(|own| own.voting_identity != certificate.identity())
        {
            return Err("its identity is not the v3ident in this relay's DirAuthority line".into());
        }
        let mut keys = self
            .current
            .iter()
            .chain([&self.next])
            .chain(&settings.imported_key);
        keys.find_map(|key| Signer::new(key.clone(), certificate.clone()).ok())
            .ok_or("it is for a key that this authority does not have".into())
    }

    pub(crate) fn claim(&self) -> Option<WorkingKey> {
        let public = self.signer.as_ref()?.key().digest();
        Some(WorkingKey {
            public,
            is_born_inside: self
                .current
                .as_ref()
                .is_some_and(|own| own.digest() == public),
        })
    }

    /// Gives the files that it has asked the host to write. No request precedes its key.
    pub(crate) fn save(
        &self,
        port: &mut Port,
        vault: &Vault,
        settings: &AuthoritySettings,
    ) -> Result<[KeyFile; 2], Fatal> {
        vault.save_voting_keys(port, &self.to_bytes()?)?;
        let own = settings.own(&vault.rsa_identity());
        let request = own.map(|own| {
            self.next.request(
                &own.voting_identity,
                SocketAddrV4::new(*own.orport.ip(), own.dirport),
            )
        });
        let request = request
            .transpose()
            .map_err(key_failure)?
            .unwrap_or_default();
        port.tell(ToHost::SaveKeys(
            KeyFile::CertificateRequest,
            request.into(),
        ));
        Ok([KeyFile::Voting, KeyFile::CertificateRequest])
    }

    fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, Fatal> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(4096));
        bytes.push(VERSION);
        for key in [&self.next].into_iter().chain(&self.current) {
            let der = key.to_der().map_err(key_failure)?;
            bytes.extend((der.len() as u16).to_be_bytes().iter().chain(der.iter()));
        }
        Ok(bytes)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let mut rest = bytes
            .strip_prefix(&[VERSION])
            .ok_or("they are from a later release")?;
        let mut key = || {
            let len = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
            VotingKey::from_der(rest.split_off(..len.into())?).ok()
        };
        Ok(Self {
            next: key().ok_or("the record is damaged")?,
            current: key(),
            signer: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_a_cut_one_gives_no_other_key() {
        let [next, current] = [(); 2].map(|()| VotingKey::generate().unwrap());
        let mut record = vec![1];
        for der in [&next, &current].map(|key| key.to_der().unwrap()) {
            record.extend([(der.len() >> 8) as u8, der.len() as u8]);
            record.extend(der.iter());
        }
        let keys = VotingKeys::from_bytes(&record).unwrap();
        assert_eq!(*keys.to_bytes().unwrap(), record);
        assert_eq!(keys.current.unwrap().digest(), current.digest());

        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20 {
            if let Ok(cut) = VotingKeys::from_bytes(&record[..rng.usize(..record.len())]) {
                assert_eq!(cut.next.digest(), next.digest());
                assert!(cut.current.is_none());
            }
        }
        record[0] = 2;
        let refusal = VotingKeys::from_bytes(&record).err();
        assert_eq!(refusal.unwrap(), "they are from a later release");
    }
}
