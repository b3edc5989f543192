//! Shows our quote to the enclaves that keep their directory private.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use attest::Policy;
use relay_core::Config;
use relay_core::unstable::{
    Passport, body_within, check_server, needs_proof, policy, question, split_request,
};

pub(crate) struct Credentials {
    policy: Policy,
    passport: Mutex<Option<Passport>>,
}

impl Credentials {
    /// `None` unless the settings ask for it.
    pub(crate) fn new(config: &Config) -> Option<Arc<Self>> {
        let new = || {
            Arc::new(Self {
                policy: policy(config),
                passport: Mutex::default(),
            })
        };
        config.trust.only_attested_clients.then(new)
    }

    pub(crate) fn set(&self, passport: Option<Passport>) {
        *self.passport.lock().unwrap_or_else(PoisonError::into_inner) = passport;
    }
}

impl origin::Credentials for Credentials {
    fn are_needed(&self, request: &[u8]) -> bool {
        split_request(request).is_some_and(|(path, body, _)| body.is_none() && needs_proof(path))
    }

    fn question(&self) -> Vec<u8> {
        question()
    }

    fn judge(
        &self,
        server: &[u8; 20],
        answer: &[u8],
        now: SystemTime,
    ) -> Result<Option<([u8; 32], [u8; 32])>, String> {
        let claims = check_server(&self.policy, server, answer, now)?;
        Ok(claims.map(|claims| (claims.ed25519_identity, claims.ntor_key)))
    }

    fn proof(&self, tag: &[u8; 32]) -> Result<Vec<u8>, String> {
        let passport = self.passport.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(passport
            .as_ref()
            .ok_or("it wants a quote, and we have none")?
            .proof(tag))
    }

    fn check_answer(&self, answer: &[u8]) -> Result<(), String> {
        body_within(answer, 0).map(drop)
    }
}
