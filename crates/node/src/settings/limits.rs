//! Rates, the quota, memory, and the defences against floods.

use relay_core::{Accounting, AccountingRule, Config, ConfigError, RateLimit};

use super::options::Options;
use super::{SettingsError, units};

/// What C tor's `BandwidthRate` and `BandwidthBurst` are when they are not set.
const UNLIMITED: u64 = 1 << 30;
pub(super) const LEAST_MEMORY: u64 = 16 << 20;

/// Each overrides the consensus parameter of its own name.
pub(super) const DEFENCES: [&str; 17] = [
    "DoSCircuitCreationBurst",
    "DoSCircuitCreationDefenseTimePeriod",
    "DoSCircuitCreationDefenseType",
    "DoSCircuitCreationEnabled",
    "DoSCircuitCreationMinConnections",
    "DoSCircuitCreationRate",
    "DoSConnectionConnectBurst",
    "DoSConnectionConnectDefenseTimePeriod",
    "DoSConnectionConnectRate",
    "DoSConnectionDefenseType",
    "DoSConnectionEnabled",
    "DoSConnectionMaxConcurrentCount",
    "DoSRefuseSingleHopClientRendezvous",
    "DoSStreamCreationBurst",
    "DoSStreamCreationDefenseType",
    "DoSStreamCreationEnabled",
    "DoSStreamCreationRate",
];

pub(super) fn read(options: &Options<'_>, config: &mut Config) -> Result<(), SettingsError> {
    let amount = |name| Ok(options.last(name, units::bytes)?.filter(|&bytes| bytes > 0));
    let (rate, burst) = (
        amount("RelayBandwidthRate")?,
        amount("RelayBandwidthBurst")?,
    );
    let relay = rate.or(burst).zip(burst.or(rate));
    config.relay_bandwidth = relay.map(|(rate, burst)| RateLimit::new(rate, burst));
    check(
        options,
        config,
        ["RelayBandwidthRate", "RelayBandwidthBurst"],
    )?;

    let (rate, burst) = (amount("BandwidthRate")?, amount("BandwidthBurst")?);
    if rate.or(burst).is_some() {
        // As in C tor, the whole is raised to its part.
        let (least_rate, least_burst) = relay.unwrap_or_default();
        let rate = rate.unwrap_or(UNLIMITED);
        let burst = burst.unwrap_or(UNLIMITED.max(rate));
        config.bandwidth = Some(RateLimit::new(rate.max(least_rate), burst.max(least_burst)));
        check(options, config, ["BandwidthRate", "BandwidthBurst"])?;
    }
    let (rate, burst) = (amount("PerConnBWRate")?, amount("PerConnBWBurst")?);
    config.client_bandwidth = rate.or(burst).map(|_| {
        let whole = config
            .bandwidth
            .unwrap_or(RateLimit::new(UNLIMITED, UNLIMITED));
        RateLimit::new(rate.unwrap_or(whole.rate), burst.unwrap_or(whole.burst))
    });
    config.max_advertised_bandwidth = amount("MaxAdvertisedBandwidth")?;

    let rule = options.last("AccountingRule", |text| match &*text.to_ascii_lowercase() {
        "max" => Ok(AccountingRule::Max),
        "sum" => Ok(AccountingRule::Sum),
        "in" => Ok(AccountingRule::In),
        "out" => Ok(AccountingRule::Out),
        _ => Err("the value must be max, sum, in or out".into()),
    })?;
    let start = options.last("AccountingStart", |text| {
        text.parse().map_err(|error: ConfigError| error.to_string())
    })?;
    config.accounting = amount("AccountingMax")?.map(|max| {
        let mut quota = Accounting::new(max);
        (quota.rule, quota.start) = (rule.unwrap_or(quota.rule), start.unwrap_or(quota.start));
        quota
    });
    defences(options, config)
}

/// `MaxMemInQueues`, if it is set.
pub(super) fn memory(options: &Options<'_>) -> Result<Option<usize>, SettingsError> {
    let read = |text| match units::bytes(text)? {
        1..LEAST_MEMORY => Err("the value must be 0 or at least 16 MBytes".into()),
        bytes => Ok(usize::try_from(bytes).unwrap_or(usize::MAX)),
    };
    Ok(options
        .last("MaxMemInQueues", read)?
        .filter(|&bytes| bytes > 0))
}

fn check(
    options: &Options<'_>,
    config: &Config,
    [rate, burst]: [&str; 2],
) -> Result<(), SettingsError> {
    match config.check() {
        Err(error @ ConfigError::Bandwidth) => Err(options.blame(
            if options.text(burst)?.is_some() {
                burst
            } else {
                rate
            },
            error,
        )),
        _ => Ok(()),
    }
}

fn defences(options: &Options<'_>, config: &mut Config) -> Result<(), SettingsError> {
    let mut set = |name: &str, value: Option<u64>| {
        let value = value.map(|value| (name.into(), value.try_into().unwrap_or(i32::MAX)));
        config.parameters.extend(value);
    };
    for name in DEFENCES {
        let number = |text: &str| match name.ends_with("Period") {
            true => units::seconds(text),
            false => text
                .parse()
                .map_err(|_| "the value must be a whole number".into()),
        };
        set(
            name,
            match name.ends_with("Enabled") || name.ends_with("Rendezvous") {
                true => options.flag_or_auto(name)?.map(u64::from),
                // 0 leaves it to the consensus.
                false => options.last(name, number)?.filter(|&number| number > 0),
            },
        );
    }
    set(
        "refuseunknownexits",
        options.flag_or_auto("RefuseUnknownExits")?.map(u64::from),
    );
    Ok(())
}
