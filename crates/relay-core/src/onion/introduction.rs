//! The introduction point (rend-spec-v3 §3.1 and §3.2).

use tor_bytes::Reader;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::hs::IntroduceAckStatus;
use tor_cell::relaycell::msg::{Body, EstablishIntro, IntroEstablished, Introduce1, IntroduceAck};

use super::{AuthKey, Role, Venue};
use crate::circuit::{Binding, Circuit, CircuitKey, Message, Verdict};
use crate::job::Work;
use crate::limits::Bucket;

/// The key's type and length, which come before it in both messages: Ed25519, 32 bytes.
const KEY_PREFIX: [u8; 3] = [2, 0, 32];
/// INTRODUCE1 starts with a field that only version 2 services used.
const LEGACY_ID: [u8; 20] = [0; 20];
const RATE_LIMIT_EXTENSION: u8 = 1;

/// An ESTABLISH_INTRO message, with all that a job needs to check it.
pub(crate) struct Establishment {
    message: Vec<u8>,
    binding: Binding,
}

pub(crate) struct IntroductionPoint {
    auth_key: AuthKey,
    /// The rate and burst that the service asked for. A zero asks for no limit at all.
    asked: Option<(u32, u32)>,
    allowance: Bucket,
}

impl Establishment {
    pub(crate) fn check(self) -> Option<IntroductionPoint> {
        let message = EstablishIntro::decode_from_reader(&mut Reader::from_slice(&self.message));
        message.ok()?.check_and_unwrap(&self.binding[..]).ok()?;
        // `tor-cell` has checked these fields, and does not show them.
        let (auth_key, extensions) = self
            .message
            .strip_prefix(&KEY_PREFIX)?
            .split_first_chunk()?;
        Some(IntroductionPoint {
            auth_key: *auth_key,
            asked: asked_limit(&mut Reader::from_slice(extensions)).ok()?,
            allowance: Bucket::default(),
        })
    }
}

/// Reads the extension of §3.1.1.1. Values that make no sense leave the limit to the consensus.
fn asked_limit(extensions: &mut Reader<'_>) -> tor_bytes::Result<Option<(u32, u32)>> {
    let (mut rate, mut burst) = (None, None);
    for _ in 0..extensions.take_u8()? {
        let (kind, len) = (extensions.take_u8()?, extensions.take_u8()?);
        let mut fields = Reader::from_slice(extensions.take(len.into())?);
        for _ in 0..if kind == RATE_LIMIT_EXTENSION {
            fields.take_u8()?
        } else {
            0
        } {
            match (fields.take_u8()?, u32::try_from(fields.take_u64()?).ok()) {
                (1, value) => rate = value,
                (2, value) => burst = value,
                _ => {}
            }
        }
    }
    Ok(rate
        .zip(burst)
        .filter(|&(rate, burst)| burst == 0 || rate <= burst))
}

impl Venue<'_> {
    pub(crate) fn apply_as_introduction_point(
        &mut self,
        key: CircuitKey,
        message: Message<'_>,
    ) -> Verdict {
        let circuit = self
            .circuits
            .get_mut(key)
            .filter(|circuit| circuit.is_unused());
        let circuit = circuit.ok_or(DestroyReason::PROTOCOL)?;
        if !self.cx.has_time_for_job() {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        circuit.role = Role::Applying;
        let binding = circuit.binding().ok_or(DestroyReason::INTERNAL)?;
        self.cx.run(Work::Introduction(
            key,
            Establishment {
                message: message.body.into(),
                binding,
            },
        ));
        Ok(())
    }

    /// Takes a job's verdict. Gives the circuit that had the same key, which has to close.
    pub(crate) fn establish_introduction_point(
        &mut self,
        key: CircuitKey,
        checked: Option<IntroductionPoint>,
    ) -> Verdict<Option<CircuitKey>> {
        let (circuit, point) = self
            .circuits
            .get_mut(key)
            .zip(checked)
            .ok_or(DestroyReason::PROTOCOL)?;
        circuit.send(self.cx, self.channels, None, IntroEstablished::new())?;
        circuit.role = Role::Introduction(point.auth_key);
        Ok(self
            .meetings
            .introductions
            .insert(point.auth_key, (key, point))
            .map(|(older, _)| older))
    }

    pub(crate) fn introduce(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        // One try for each circuit makes a flood cost the attacker a circuit a time.
        let client = self.circuits.get_mut(key);
        let client = client.filter(|client| {
            client.is_unused() && !client.is_first_hop() && !client.has_introduced
        });
        client.ok_or(DestroyReason::PROTOCOL)?.has_introduced = true;

        let auth_key = (message.body.strip_prefix(&LEGACY_ID))
            .and_then(|rest| rest.strip_prefix(&KEY_PREFIX)?.first_chunk())
            .filter(|_| message.decode::<Introduce1>().is_ok());
        let status = match auth_key {
            Some(auth_key) => self.pass_on(auth_key, message.body),
            None => IntroduceAckStatus::BAD_MESSAGE_FORMAT,
        };
        let client = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        client.send(self.cx, self.channels, None, IntroduceAck::new(status))
    }

    fn pass_on(&mut self, auth_key: &AuthKey, body: &[u8]) -> IntroduceAckStatus {
        let Some((key, point)) = self.meetings.introductions.get_mut(auth_key) else {
            return IntroduceAckStatus::NOT_RECOGNIZED;
        };
        let params = &self.cx.params;
        let usual = (params.intro_defense == 1).then_some((params.intro_rate, params.intro_burst));
        let limit = point
            .asked
            .or(usual)
            .filter(|&(rate, burst)| rate > 0 && burst > 0);
        // As in C tor, a client that is over the limit cannot tell that the service is here.
        if limit.is_some_and(|(rate, burst)| !point.allowance.take_one(self.cx.now, rate, burst)) {
            return IntroduceAckStatus::NOT_RECOGNIZED;
        }
        let send = |service: &mut Circuit| {
            service.send_raw(self.cx, self.channels, RelayCmd::INTRODUCE2, None, body)
        };
        match self.circuits.get_mut(*key).map(send) {
            Some(Ok(())) => IntroduceAckStatus::SUCCESS,
            _ => IntroduceAckStatus::CANT_RELAY,
        }
    }
}
