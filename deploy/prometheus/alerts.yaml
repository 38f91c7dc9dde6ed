# docs/guides/alerts.md says what to do about each alert, and alerts.test.yaml tests them.
groups:
  - name: weir
    rules:
      # A series appears with its first refusals already in it, which increase() does not see. So
      # one that is new counts whole, unless it only seems new because a scrape failed.
      - record: tier:weir_refused:increase5m
        expr: |
          sum by (namespace, job, domain, tier) (
            (
              max_over_time(weir_decisions_total{result="limited"}[5m])
                unless weir_decisions_total offset 5m
                unless on (job, instance) up offset 5m == 0
            )
            or increase(weir_decisions_total{result="limited"}[5m])
          )

      - alert: WeirRefusalSpike
        expr: |
          sum without (tier) (tier:weir_refused:increase5m) > 100
          unless
          sum without (tier) (tier:weir_refused:increase5m)
            <= 3 * sum without (tier) (avg_over_time(tier:weir_refused:increase5m[1h] offset 10m))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Domain {{ $labels.domain }} refused {{ printf "%.0f" $value }} calls in 5 minutes, over three times the usual.
          runbook: docs/guides/alerts.md#weirrefusalspike

      # List your own unpaid tiers here. `none` stands for a call that has no tier.
      - alert: WeirPayingTenantRefused
        expr: tier:weir_refused:increase5m{tier!~"anonymous|free|none"} >= 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Tier {{ $labels.tier }} of domain {{ $labels.domain }} had {{ printf "%.0f" $value }} calls refused in 5 minutes.
          runbook: docs/guides/alerts.md#weirpayingtenantrefused

      # `for` is longer than the window, so that a failover of a few seconds wakes nobody.
      - alert: WeirDegraded
        expr: sum by (namespace, job, domain) (rate(weir_degraded_total[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Domain {{ $labels.domain }} is being decided without Redis.
          runbook: docs/guides/alerts.md#weirdegraded

      # This also fires where no call happens to meet the fault.
      - alert: WeirStoreDown
        expr: count by (namespace, job) (weir_store_up == 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Redis is down or too slow for {{ $value }} of the replicas.
          runbook: docs/guides/alerts.md#weirstoredown

      - alert: WeirUsageLost
        expr: >
          sum by (namespace, job) (increase(weir_debts_lost_total[10m])) > 0
          or sum by (namespace, job) (increase(weir_history_lost_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Replicas have dropped usage that Redis never got.
          runbook: docs/guides/alerts.md#weirusagelost

      - alert: WeirReloadFailed
        expr: count by (namespace, job) (weir_policy_load_ok == 0)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The policy did not load on {{ $value }} of the replicas.
          runbook: docs/guides/alerts.md#weirreloadfailed

      # The outbox is shared, so each replica shows the same age.
      - alert: WeirWebhooksUndelivered
        expr: |
          max by (namespace, job) (weir_webhook_oldest_seconds) > 900
          or sum by (namespace, job) (increase(weir_webhooks_total{result=~"expired|dropped"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Webhooks have waited for over 15 minutes, or have been given up.
          runbook: docs/guides/alerts.md#weirwebhooksundelivered

      # Envoy gives up after 20 ms by default.
      - alert: WeirSlowDecisions
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, le) (rate(weir_decision_seconds_bucket[5m]))) > 0.02
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of decisions take over 20 ms.
          runbook: docs/guides/alerts.md#weirslowdecisions

      - alert: WeirOverloaded
        expr: sum by (namespace, job) (rate(weir_shed_total[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Weir is turning calls away for overload.
          runbook: docs/guides/alerts.md#weiroverloaded

      # This also fires for a region that has never been heard.
      - alert: WeirRegionCutOff
        expr: max by (namespace, job, peer) (weir_region_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica hears region {{ $labels.peer }}.
          runbook: docs/guides/alerts.md#weirregioncutoff

      # The average also catches a link that comes and goes. `for` is longer than its window, so
      # that one cut does not fire this once it is over.
      - alert: WeirRegionLagging
        expr: |
          max by (namespace, job, peer) (avg_over_time(weir_region_lag_seconds[5m])) > 1
          unless max by (namespace, job, peer) (max_over_time(weir_region_up[2m])) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The charges of region {{ $labels.peer }} come {{ printf "%.1f" $value }} s late on average.
          runbook: docs/guides/alerts.md#weirregionlagging

      - alert: WeirRegionBacklog
        expr: max by (namespace, job, peer) (weir_region_backlog_seconds) > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Charges have waited {{ printf "%.0f" $value }} s for region {{ $labels.peer }} to read them.
          runbook: docs/guides/alerts.md#weirregionbacklog

      - alert: WeirRegionChargesLost
        expr: sum by (namespace, job, peer) (increase(weir_region_lost_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Replicas have dropped charges that region {{ $labels.peer }} never got.
          runbook: docs/guides/alerts.md#weirregionchargeslost

      # A replica that cannot reach Redis keeps its last reading, so the largest is taken.
      - alert: WeirPoolShrunk
        expr: max by (namespace, job, domain, limit) (weir_pool_size / weir_pool_full_size) < 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.limit }} of domain {{ $labels.domain }} is at {{ humanizePercentage $value }} of its full size.
          runbook: docs/guides/alerts.md#weirpoolshrunk

      # Every replica has this series, whatever its job is called.
      - alert: WeirAbsent
        expr: absent(weir_policy_load_ok)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus reaches no replica of Weir.
          runbook: docs/guides/alerts.md#weirabsent
