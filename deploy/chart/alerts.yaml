# A Prometheus rule file, which is also the spec of the chart's PrometheusRule.
# One installation is one pair of namespace and job, and only a fleet has the label target.
# The label secret_namespace is that of the Secrets that an alert is about.
# `make generate` copies the comment above each alert into docs/reference/metrics.md.
groups:
  - name: credkeeper
    rules:
      # No replica can be scraped, in an installation that was seen in the last 6 hours. Look at the pods, and then at
      # the scrape error in Prometheus: 403 means that the scraper lacks RBAC. Silence this alert after an uninstall.
      - alert: CredkeeperDown
        expr: |
          count by (namespace, job) (count_over_time(credkeeper_clock_skew_seconds[6h]))
          unless count by (namespace, job) (credkeeper_clock_skew_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of credkeeper can be scraped.
      # No replica holds the Lease. The log has the error. Check that the cluster is reachable, that RBAC names this
      # Lease, and who holds it.
      - alert: CredkeeperNoLeader
        # Other programs export this metric too.
        expr: |
          max by (namespace, job, name) (leader_election_master_status) == 0
          and on (namespace, job) credkeeper_clock_skew_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of credkeeper holds the Lease, so nothing is cleaned or published.
      # A readiness check fails, and `/readyz` gives the cause. With the gateway on, the pods still show as ready.
      - alert: CredkeeperNotReady
        expr: min by (namespace, job, check) (credkeeper_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The readiness check {{ $labels.check }} keeps failing."
      # A controller keeps getting errors, and keeps retrying. The log and the Events name the object and the cause,
      # which is often RBAC or a dead webhook.
      - alert: CredkeeperSyncsFailing
        expr: sum by (namespace, job, target, controller) (rate(credkeeper_controller_syncs_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Syncs of {{ $labels.controller }} keep failing{{ with $labels.target }} in {{ . }}{{ end }}."
      # A published certificate has under 30 days left. Rotate the CA. If you already have, drop the old certificate
      # from the bundle.
      - alert: CredkeeperRootCAExpiring
        expr: |
          max by (namespace, job, target, subject, fingerprint) (credkeeper_root_ca_certificate_expiry_timestamp_seconds)
          - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The root CA {{ $labels.subject }}{{ with $labels.target }} in {{ . }}{{ end }} has expired, or will within 30 days."
      # Some namespaces lack the current bundle, and `credkeeper status` names them. Look in the Events and the log
      # for a hold, another writer or missing RBAC.
      - alert: CredkeeperNamespacesBehind
        expr: max by (namespace, job, target) (credkeeper_root_ca_namespaces{state="behind"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} namespaces{{ with $labels.target }} in {{ . }}{{ end }} lack the current root CA bundle."
      # Some namespaces refuse the bundle. Their Events give the cause: an immutable ConfigMap, a full quota, an
      # admission policy or a dead webhook.
      - alert: CredkeeperNamespacesBlocked
        expr: max by (namespace, job, target) (credkeeper_root_ca_namespaces{state="blocked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} namespaces{{ with $labels.target }} in {{ . }}{{ end }} refuse the root CA bundle."
      # The published bundle does not verify an API server. The Event names the server and its issuer. Publish that
      # CA, or give the server a certificate from a published CA.
      - alert: CredkeeperRootCALockout
        expr: max by (namespace, job, target) (credkeeper_root_ca_lockout) == 1
        labels: {severity: critical}
        annotations:
          summary: "The published root CA does not verify an API server{{ with $labels.target }} in {{ . }}{{ end }}, so pods are locked out."
      # The guard holds back a new bundle, and the Event says why. Put the old CA back in the bundle until every API
      # server has its new certificate.
      - alert: CredkeeperRootCAHeld
        expr: max by (namespace, job, target) (credkeeper_root_ca_held) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A new root CA bundle{{ with $labels.target }} for {{ . }}{{ end }} is held back, because it would lock pods out of the API server."
      # credkeeper has paused because another publisher writes a different bundle. Give both the same bundle, or turn
      # the other off: see docs/guides/take-over-from-kcm.md.
      - alert: CredkeeperRootCAContested
        expr: max by (namespace, job, target, field_manager) (credkeeper_root_ca_contested) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.field_manager }} publishes another root CA bundle{{ with $labels.target }} in {{ . }}{{ end }}, so credkeeper stands down."
      # The Prometheus token is rejected or missing. Put a valid token in its Secret or file. Check its audience, and
      # which permissions Prometheus' proxy demands.
      - alert: CredkeeperPrometheusTokenRejected
        expr: max by (namespace, job, status) (credkeeper_prometheus_token_status{status=~"rejected|missing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "credkeeper's Prometheus token is {{ $labels.status }}."
      # The test query gets no result, and the log gives the cause. Check the URL, its CA and any NetworkPolicy.
      - alert: CredkeeperPrometheusUnreachable
        expr: max by (namespace, job) (credkeeper_prometheus_token_status{status="unreachable"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: credkeeper gets no query result from the Prometheus that it calls.
      # The Prometheus token has under 90 s left, or is late: it has not changed for 45 minutes, a day or 9 days, and has
      # under a ninth of that left. Replace it, or fix whatever should renew it.
      - alert: CredkeeperPrometheusTokenExpiring
        # Each pair of times proves that the token is in the last tenth of its life.
        # The shortest token is renewed with 96 s or more left.
        expr: |
          min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds > 0) - time() < 90
          or (
            min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds > 0)
            == min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds offset 45m)
          ) - time() < 300
          or (
            min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds > 0)
            == min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds offset 1d)
          ) - time() < 8640
          or (
            min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds > 0)
            == min by (namespace, job) (credkeeper_prometheus_token_expiry_timestamp_seconds offset 9d)
          ) - time() < 86400
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: credkeeper's Prometheus token is about to expire, and nothing has renewed it.
      # A request for a token is failing or invalid. The Event on its Secret names the annotation, the account or the
      # failure.
      - alert: CredkeeperTokenRenewalsFailing
        expr: max by (namespace, job, target, secret_namespace, state) (credkeeper_token_requestor_unhealthy_secrets)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Secrets of the namespace {{ $labels.secret_namespace }}{{ with $labels.target }} in {{ . }}{{ end }} get no new token: they are {{ $labels.state }}."
      # A requested token has under a minute left, so its users are about to be refused. Read the Event on its Secret.
      # Remove the label from a Secret that is no longer used.
      - alert: CredkeeperRequestedTokenExpiring
        # The shortest token is renewed with 96 s or more left.
        expr: |
          min by (namespace, job, target, secret_namespace) (credkeeper_token_requestor_unhealthy_expiry_timestamp_seconds)
          - time() < 60
        labels: {severity: warning}
        annotations:
          summary: "A requested token of the namespace {{ $labels.secret_namespace }}{{ with $labels.target }} in {{ . }}{{ end }} is about to expire, or has, and was not renewed."
      # A request for a kubeconfig is failing or invalid. The Event on its Secret says why.
      - alert: CredkeeperKubeconfigRenewalsFailing
        expr: |
          max by (namespace, job, target, secret_namespace, state) (credkeeper_kubeconfig_issuer_unhealthy_secrets)
          unless on (namespace, job, target) credkeeper_fleet_target_paused
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Secrets of the namespace {{ $labels.secret_namespace }} get no new kubeconfig{{ with $labels.target }} for {{ . }}{{ end }}: they are {{ $labels.state }}."
      # An issued kubeconfig has under a minute left. Read the Event on its Secret. If it is a target's own
      # credential, run `credkeeper join` again.
      - alert: CredkeeperIssuedKubeconfigExpiring
        expr: |
          min by (namespace, job, target, secret_namespace) (credkeeper_kubeconfig_issuer_unhealthy_expiry_timestamp_seconds)
          - time() < 60
          unless on (namespace, job, target) credkeeper_fleet_target_paused
        labels: {severity: warning}
        annotations:
          summary: "A kubeconfig{{ with $labels.target }} for {{ . }}{{ end }} in the namespace {{ $labels.secret_namespace }} is about to expire, or has, and was not renewed."
      # A template is invalid, or one of its requests cannot be made, changed or deleted. The Event on the template
      # says why.
      - alert: CredkeeperKubeconfigTemplateFailing
        expr: |
          max by (namespace, job, state) (credkeeper_kubeconfig_templates{state="invalid"}) > 0
          or sum by (namespace, job, state) (credkeeper_kubeconfig_template_requests{state="blocked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} templates for kubeconfigs, or their requests, are {{ $labels.state }}."
      # The daemon needs most of its memory limit, and one process serves every target. Raise `fleet.expectedTargets`
      # or `resources.limits.memory`, or add shards.
      - alert: CredkeeperMemoryNearLimit
        expr: max by (namespace, job) (credkeeper_memory_limit_used_ratio) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "credkeeper needs {{ $value | humanizePercentage }} of the memory that it may use."
      # A changed file cannot be used, and the log says why. Fix it before a pod restarts, because a broken file can
      # stop the daemon from starting.
      - alert: CredkeeperFileReloadFailing
        expr: max by (namespace, job, file) (credkeeper_file_reload_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "credkeeper cannot use the new content of {{ $labels.file }}."
      # The clocks of the daemon and an API server differ by over 30 s. Fix time synchronisation on whichever is
      # wrong. Tokens are judged by the API server's clock.
      - alert: CredkeeperClockSkew
        expr: max by (namespace, job, target, connection) (abs(credkeeper_clock_skew_seconds)) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of credkeeper and its {{ $labels.connection }} API server{{ with $labels.target }} in {{ . }}{{ end }} differ by {{ $value | humanizeDuration }}."
      # A target is not served, and the Events on its Secret say why. Pause a cluster that is meant to be off.
      # A new cluster of Cluster API has an hour to come up.
      - alert: CredkeeperFleetTargetDown
        expr: |
          max by (namespace, job, target) (credkeeper_fleet_target_up) == 0
          unless on (namespace, job, target) credkeeper_fleet_target_building
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.target }} is not served."
      # Some part of a target's Secret is invalid, and its Event names the field.
      - alert: CredkeeperFleetTargetRefused
        expr: |
          max by (namespace, job, target) (credkeeper_fleet_target_refused) == 1
          unless on (namespace, job, target) credkeeper_fleet_target_paused
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "credkeeper cannot use all of the Secret {{ $labels.target }}."
      # A target works only by an earlier version of its Secret, which is in the leader's memory. Correct the Secret
      # now, since the next restart or change of leader loses that version.
      - alert: CredkeeperFleetTargetOnlyInMemory
        expr: |
          max by (namespace, job, target) (credkeeper_fleet_target_only_in_memory) == 1
          unless on (namespace, job, target) credkeeper_fleet_target_paused
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The last working version of the Secret {{ $labels.target }} is only in credkeeper's memory."
      # A target's credential is late: it is in the last tenth of its life and has under 4 days left, or it has under a
      # minute left. Put a new one in its Secret, or fix whatever should renew it.
      - alert: CredkeeperFleetCredentialExpiring
        # Owners renew at different points: Cluster API after half of the life, and the kubelet after 80%.
        # A credential that does not tell when it was issued is judged by how long it has not changed.
        expr: |
          (
            max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds) - time() < 60
            or max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds) - time() < clamp_max(
              max by (namespace, job, target) (
                credkeeper_fleet_target_credential_expiry_timestamp_seconds
                - credkeeper_fleet_target_credential_issue_timestamp_seconds
              ) / 10,
              4 * 86400
            )
            or (
              (
                max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds)
                == max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds offset 1d)
              ) - time() < 8640
              or (
                max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds)
                == max by (namespace, job, target) (credkeeper_fleet_target_credential_expiry_timestamp_seconds offset 9d)
              ) - time() < 86400
            ) unless on (namespace, job, target) credkeeper_fleet_target_credential_issue_timestamp_seconds
          )
          unless on (namespace, job, target) credkeeper_fleet_target_paused
        labels: {severity: warning}
        annotations:
          summary: "The credential for {{ $labels.target }} is about to expire, or has, and nothing has renewed it."
      # No replica of some shard can be scraped, so its targets are probably not served. Look at that Deployment's
      # pods.
      - alert: CredkeeperFleetShardMissing
        expr: |
          max by (namespace, job) (credkeeper_fleet_shards)
          - count by (namespace, job) (count by (namespace, job, shard) (credkeeper_fleet_shards)) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the fleet's shards have no replica that can be scraped."
