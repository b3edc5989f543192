//! The exit policy: the operator's rules, between those that C tor puts before and after them.

use std::net::IpAddr;

use relay_core::{Config, ExitPolicy};

use super::options::Options;
use super::{LOCAL_ADDRESS, SettingsError};

pub(super) fn read(options: &Options<'_>, config: &mut Config) -> Result<(), SettingsError> {
    let check = |rules| {
        str::parse::<ExitPolicy>(rules)
            .map(|_| rules)
            .map_err(|error| error.to_string())
    };
    let given = options.all("ExitPolicy", check)?;
    let ipv6 = options.flag("IPv6Exit")?.unwrap_or(false);
    let is_reduced = options.flag("ReducedExitPolicy")?.unwrap_or(false);
    let rejects_private = options
        .flag("ExitPolicyRejectPrivate")?
        .unwrap_or(!config.testing_network);
    config.rejects_own_addresses = rejects_private;
    config.reevaluates_exit_policy = options.flag("ReevaluateExitPolicy")?.unwrap_or(false);
    if !options
        .flag_or_auto("ExitRelay")?
        .unwrap_or(ipv6 || is_reduced || !given.is_empty())
    {
        return Ok(());
    }
    let local = options.all(LOCAL_ADDRESS, |text| match text.parse::<IpAddr>() {
        Ok(IpAddr::V4(address)) => Ok(format!("reject {address}:*")),
        Ok(address) => Ok(format!("reject [{address}]:*")),
        Err(error) => Err(error.to_string()),
    })?;
    let before = [
        (!ipv6).then_some("reject *6:*"),
        rejects_private.then_some("reject private:*"),
    ];
    let after = if is_reduced {
        &ExitPolicy::reduced_rules()
    } else {
        ExitPolicy::DEFAULT_RULES
    };
    let rules: Vec<_> = before
        .into_iter()
        .flatten()
        .chain(local.iter().map(String::as_str))
        .chain(given)
        .chain([after])
        .collect();
    config.exit_policy = rules
        .join(",")
        .parse()
        .map_err(|error| options.blame("ExitPolicy", error))?;
    Ok(())
}
