//! Keeps a service's descriptor at its directories, for each time period that clients may be in.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;
use rand::RngExt;
use tor_cell::chancell::msg::HandshakeType;
use tor_error::ErrorKind;
use tor_hscrypto::ope::AesOpeKey;
use tor_hscrypto::time::TimePeriod;
use tor_llcrypto::pk::ed25519::{Ed25519Identity, ExpandedKeypair, Keypair};
use tor_netdir::{NetDir, Relay};
use tor_netdoc::NetdocBuilder;
use tor_netdoc::doc::hsdesc::{HsDescBuilder, create_desc_sign_key_cert};
use tor_protover::named::{FLOWCTRL_AUTH_SENDME, FLOWCTRL_CC};
use tor_rtcompat::{SleepProvider, SleepProviderExt};

use super::Service;
use super::introduction::Point;
use crate::channel::kind_of;
use crate::directory::ask;
use crate::{ClientNotice, Error};

/// How long directories and clients keep a descriptor.
pub(super) const LIFETIME: Duration = Duration::from_secs(3 * 3600);
const CERTIFICATE_LIFE: Duration = Duration::from_secs(54 * 3600);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// The consensus parameter `cc_alg` for congestion control.
const VEGAS: i32 = 2;

#[derive(Default)]
pub(super) struct Publisher {
    points: Vec<Arc<Point>>,
    /// By time period, the directories that have these points.
    holders: HashMap<u64, HashSet<Ed25519Identity>>,
    /// When all have to be sent a new descriptor anyway.
    refresh: Option<Instant>,
    /// The consensus for which nothing is left to do.
    done_for: Option<SystemTime>,
    resume: Option<Instant>,
    pause: Duration,
}

impl Publisher {
    pub(super) async fn review(
        &mut self,
        service: &Service,
        netdir: &NetDir,
        points: &[Arc<Point>],
    ) {
        let now = service.client.0.runtime.now();
        let are_same = self
            .points
            .iter()
            .map(Arc::as_ptr)
            .eq(points.iter().map(Arc::as_ptr));
        if !are_same || self.refresh.is_none_or(|refresh| refresh <= now) {
            let refresh = now + Duration::from_secs(rand::rng().random_range(3600..7200));
            *self = Self {
                points: points.into(),
                refresh: Some(refresh),
                ..Self::default()
            };
        }
        let consensus = Some(netdir.lifetime().valid_after());
        if self.done_for == consensus || self.resume.is_some_and(|resume| now < resume) {
            return;
        }
        let periods: Vec<_> = netdir
            .hs_all_time_periods()
            .iter()
            .map(|ring| ring.time_period())
            .collect();
        self.holders.retain(|number, _| {
            periods
                .iter()
                .any(|period| period.interval_num() == *number)
        });
        let mut failure = None;
        for period in periods {
            failure = self
                .publish(service, netdir, period)
                .await
                .err()
                .or(failure);
        }
        match failure {
            None => (self.done_for, self.pause) = (consensus, Duration::ZERO),
            Some(error) => {
                if self.pause.is_zero() {
                    service.complain(format!(
                        "cannot publish to all of its directories, and will try again: {error}"
                    ));
                }
                self.pause = (self.pause * 2 + Duration::from_secs(1))
                    .min(5 * service.client.longest_pause());
                self.resume = Some(service.client.0.runtime.now() + self.pause);
            }
        }
    }

    async fn publish(
        &mut self,
        service: &Service,
        netdir: &NetDir,
        period: TimePeriod,
    ) -> Result<(), Error> {
        let internal = || Error::Kind(ErrorKind::Internal);
        let (blinded, _) = service
            .config
            .key
            .public()
            .compute_blinded_key(period)
            .map_err(|_| internal())?;
        let holders = self.holders.entry(period.interval_num()).or_default();
        let all: Vec<_> = netdir
            .hs_dirs_upload(blinded.into(), period)
            .map_err(kind_of)?
            .collect();
        holders.retain(|holder| all.iter().any(|relay| relay.id() == holder));
        let lacking: Vec<_> = all
            .iter()
            .filter(|relay| !holders.contains(relay.id()))
            .collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let text = descriptor(service, netdir, period, &self.points).ok_or_else(internal)?;
        let request = format!(
            "POST /tor/hs/3/publish HTTP/1.0\r\nContent-Length: {}\r\n\r\n{text}",
            text.len()
        );
        let outcomes = join_all(
            lacking
                .iter()
                .map(|relay| upload(service, netdir, relay, &request)),
        )
        .await;
        let before = holders.len();
        holders.extend(
            lacking
                .iter()
                .zip(&outcomes)
                .filter(|(_, outcome)| outcome.is_ok())
                .map(|(relay, _)| *relay.id()),
        );
        if holders.len() > before && period == netdir.hs_time_period() {
            service
                .client
                .notify(ClientNotice::Published(service.number, holders.len()));
        }
        outcomes.into_iter().collect()
    }
}

async fn upload(
    service: &Service,
    netdir: &NetDir,
    relay: &Relay<'_>,
    request: &str,
) -> Result<(), Error> {
    let client = &service.client.0;
    let exchange = async {
        let circuit = client
            .managers
            .pool
            .get_or_launch_svc_dir(netdir, relay.clone())
            .await
            .map_err(kind_of)?;
        ask(
            circuit.begin_dir_stream().await.map_err(kind_of)?,
            request.as_bytes(),
            4096,
        )
        .await
    };
    let answer = client.runtime.timeout(UPLOAD_TIMEOUT, exchange).await??;
    (answer.get(8..13) == Some(b" 200 "))
        .then_some(())
        .ok_or(Error::Kind(ErrorKind::TorDirectoryError))
}

fn descriptor(
    service: &Service,
    netdir: &NetDir,
    period: TimePeriod,
    points: &[Arc<Point>],
) -> Option<String> {
    let (rng, now) = (&mut rand::rng(), service.client.0.runtime.wallclock());
    let (blinded, keypair, subcredential) =
        service.config.key.0.compute_blinded_key(period).ok()?;
    let (signing, expiry) = (Keypair::generate(rng), now + CERTIFICATE_LIFE);
    // The counter hides our clock. It starts before C tor's does, and so overtakes an imported one.
    let age = now
        .duration_since(period.prev()?.range().ok()?.start)
        .unwrap_or_default();
    let secret = AsRef::<ExpandedKeypair>::as_ref(&keypair).to_secret_key_bytes();
    let revision =
        AesOpeKey::from_secret(&secret).encrypt(u32::try_from(age.as_secs()).ok()?.into());
    let entries: Vec<_> = points.iter().map(|point| point.entry.clone()).collect();
    let increment = u8::try_from(netdir.params().cc_sendme_inc.get()).ok();
    let flow_control = increment.filter(|_| netdir.params().cc_alg.get() == VEGAS);
    HsDescBuilder::default()
        .blinded_id(&blinded)
        .hs_desc_sign(&signing)
        .hs_desc_sign_cert(
            create_desc_sign_key_cert(&signing.verifying_key(), &keypair, expiry).ok()?,
        )
        .create2_formats(&[HandshakeType::NTOR])
        .auth_required(None)
        .is_single_onion_service(false)
        .intro_points(&entries)
        .intro_auth_key_cert_expiry(expiry)
        .intro_enc_key_cert_expiry(expiry)
        .flow_control(flow_control.map(|increment| {
            (
                [FLOWCTRL_AUTH_SENDME, FLOWCTRL_CC].into_iter().collect(),
                increment,
            )
        }))
        .lifetime(((LIFETIME.as_secs() / 60) as u16).into())
        .revision_counter(revision.into())
        .subcredential(subcredential)
        .build_sign(rng)
        .ok()
}
