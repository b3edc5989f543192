# Prometheus rules for relays that are scraped under the job "sealion".
groups:
  - name: sealion
    rules:
      - alert: SealionDown
        expr: up{job="sealion"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The relay does not answer on its MetricsPort."
      - alert: SealionNotRunning
        expr: tor_relay_flag{type="Running"} == 0 unless on (instance) sealion_hibernating == 1
        for: 3h
        labels: { severity: critical }
        annotations:
          summary: "The consensus does not list the relay as running. Check its log and its firewall."
      - alert: SealionNotAttested
        expr: sealion_attested == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The relay publishes no quote. Run sealion doctor."
      - alert: SealionTcbBehind
        expr: sealion_tcb_status{status!="UpToDate"} == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "The platform's status is {{ $labels.status }}. Look for a firmware update."
      - alert: SealionCollateralEnding
        expr: sealion_collateral_expiry_timestamp_seconds - time() < 3 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The collateral ends within three days. Refresh the PCCS."
      - alert: SealionSigningCertificateEnding
        expr: tor_relay_signing_cert_expiry_timestamp - time() < 5 * 86400
        for: 1h
        labels: { severity: critical }
        annotations:
          summary: "The signing key ends within five days. Run sealion --keygen where the master key is."
      - alert: SealionVotingCertificateEnding
        expr: sealion_voting_cert_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: critical }
        annotations:
          summary: "The authority's voting key ends within two weeks. Certify the next."
      - alert: SealionHeapFull
        expr: sealion_enclave_heap_used_bytes / sealion_enclave_heap_size_bytes > 0.85
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The enclave's heap is nearly full. Raise EnclaveSize."
      - alert: SealionOverloaded
        expr: increase(tor_relay_load_oom_bytes_total[1h]) > 0 or increase(tor_relay_load_onionskins_total{action="dropped"}[1h]) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The relay drops circuits for want of memory or CPU."
      - alert: SealionFewSockets
        expr: tor_relay_load_socket_total{state="opened"} / ignoring (state) tor_relay_load_socket_total{state=""} > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The relay is running out of sockets. Raise LimitNOFILE."
      - alert: SealionDnsFailing
        expr: rate(tor_relay_exit_dns_error_total{reason="unknown"}[15m]) / ignoring (reason) rate(tor_relay_exit_dns_query_total[15m]) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A fifth of the exit's look-ups fail. Check its resolver."
      - alert: SealionDtlsBlocked
        expr: increase(sealion_dtls_handshakes_total{result="failed"}[1h]) > 10 and on (instance) sealion_dtls_sessions == 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "No DTLS handshake works. Let UDP through on the DTLSPort."
