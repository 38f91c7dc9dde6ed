# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a spike stands out from steady refusals, and from a few
    interval: 1m
    input_series:
      - series: weir_decisions_total{domain="spiking",tier="free",result="limited"}
        values: 0+30x70 2300+200x10
      - series: weir_decisions_total{domain="steady",tier="free",result="limited"}
        values: 0+200x81
      - series: weir_decisions_total{domain="few",tier="free",result="limited"}
        values: 0x70 10+10x10
    alert_rule_test:
      - { alertname: WeirRefusalSpike, eval_time: 70m }
      - alertname: WeirRefusalSpike
        eval_time: 76m
        exp_alerts:
          - exp_labels: { severity: warning, domain: spiking }
            exp_annotations:
              summary: Domain spiking refused 1000 calls in 5 minutes, over three times the usual.
              runbook: docs/guides/alerts.md#weirrefusalspike

  - name: a first and only burst counts, and only paid tiers are named
    interval: 1m
    input_series:
      - series: weir_decisions_total{domain="api",tier="pro",result="limited"}
        values: _x20 40x20
      - series: weir_decisions_total{domain="api",tier="free",result="limited"}
        values: _x20 500x20
      - series: weir_decisions_total{domain="api",tier="starter",result="limited"}
        values: _x20 9x20
      - series: weir_decisions_total{domain="api",tier="enterprise",result="shadow"}
        values: _x20 70x20
    alert_rule_test:
      - alertname: WeirPayingTenantRefused
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, domain: api, tier: pro }
            exp_annotations:
              summary: Tier pro of domain api had 40 calls refused in 5 minutes.
              runbook: docs/guides/alerts.md#weirpayingtenantrefused
      - alertname: WeirRefusalSpike
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, domain: api }
            exp_annotations:
              summary: Domain api refused 549 calls in 5 minutes, over three times the usual.
              runbook: docs/guides/alerts.md#weirrefusalspike
      - { alertname: WeirPayingTenantRefused, eval_time: 26m }
      - { alertname: WeirRefusalSpike, eval_time: 26m }

  - name: old refusals do not count again after failed scrapes
    interval: 1m
    input_series:
      - series: weir_decisions_total{job="weir",instance="a",domain="api",tier="pro",result="limited"}
        values: 900x19 stale _x4 900x10
      - series: up{job="weir",instance="a"}
        values: 1x19 0x4 1x10
    alert_rule_test:
      - { alertname: WeirPayingTenantRefused, eval_time: 28m }

  - name: degraded decisions alert when they last
    interval: 15s
    input_series:
      - series: weir_degraded_total{domain="lasting"}
        values: 0x20 50+50x40
      - series: weir_degraded_total{domain="brief"}
        values: 0x20 50x40
    alert_rule_test:
      - { alertname: WeirDegraded, eval_time: 8m }
      - alertname: WeirDegraded
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, domain: lasting }
            exp_annotations:
              summary: Domain lasting is being decided without Redis.
              runbook: docs/guides/alerts.md#weirdegraded

  - name: a store that stays down alerts, and a failover does not
    interval: 1m
    input_series:
      - series: weir_store_up{job="weir",instance="a"}
        values: 1x4 0x4
      - series: weir_store_up{job="weir",instance="b"}
        values: 1x5 0 1x2
    alert_rule_test:
      - { alertname: WeirStoreDown, eval_time: 6m }
      - alertname: WeirStoreDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: weir }
            exp_annotations:
              summary: Redis is down or too slow for 1 of the replicas.
              runbook: docs/guides/alerts.md#weirstoredown

  - name: usage that is dropped alerts for a while
    interval: 1m
    input_series:
      - series: weir_debts_lost_total{job="weir",instance="a"}
        values: 0x4 9x20
      - series: weir_history_lost_total{job="history",instance="b"}
        values: 0x4 1x20
    alert_rule_test:
      - { alertname: WeirUsageLost, eval_time: 4m }
      - alertname: WeirUsageLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: history }
            exp_annotations:
              summary: Replicas have dropped usage that Redis never got.
              runbook: docs/guides/alerts.md#weirusagelost
          - exp_labels: { severity: warning, job: weir }
            exp_annotations:
              summary: Replicas have dropped usage that Redis never got.
              runbook: docs/guides/alerts.md#weirusagelost
      - { alertname: WeirUsageLost, eval_time: 20m }

  - name: a failed reload alerts until it is mended
    interval: 1m
    input_series:
      - series: weir_policy_load_ok{job="weir",instance="a"}
        values: 1x4 0x4 1x4
      - series: weir_policy_load_ok{job="weir",instance="b"}
        values: 1x14
    alert_rule_test:
      - { alertname: WeirReloadFailed, eval_time: 6m }
      - alertname: WeirReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: weir }
            exp_annotations:
              summary: The policy did not load on 1 of the replicas.
              runbook: docs/guides/alerts.md#weirreloadfailed
      - { alertname: WeirReloadFailed, eval_time: 10m }

  - name: two slow decisions in a hundred alert, and one in two hundred does not
    interval: 1m
    input_series:
      - { series: 'weir_decision_seconds_bucket{job="slow",le="0.02"}', values: 0+980x20 }
      - { series: 'weir_decision_seconds_bucket{job="slow",le="0.05"}', values: 0+1000x20 }
      - { series: 'weir_decision_seconds_bucket{job="slow",le="+Inf"}', values: 0+1000x20 }
      - { series: 'weir_decision_seconds_bucket{job="fast",le="0.02"}', values: 0+995x20 }
      - { series: 'weir_decision_seconds_bucket{job="fast",le="0.05"}', values: 0+1000x20 }
      - { series: 'weir_decision_seconds_bucket{job="fast",le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: WeirSlowDecisions, eval_time: 9m }
      - alertname: WeirSlowDecisions
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: slow }
            exp_annotations:
              summary: More than 1% of decisions take over 20 ms.
              runbook: docs/guides/alerts.md#weirslowdecisions

  - name: webhooks alert when they wait long or are lost, and not when one try fails
    interval: 1m
    input_series:
      - { series: 'weir_webhook_oldest_seconds{job="late"}', values: 0+60x20 }
      - { series: 'weir_webhooks_total{job="full", result="dropped"}', values: 0x17 3x3 }
      - { series: 'weir_webhooks_total{job="retried", result="failed"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: WeirWebhooksUndelivered, eval_time: 15m }
      - alertname: WeirWebhooksUndelivered
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: late }
            exp_annotations: &undelivered
              summary: Webhooks have waited for over 15 minutes, or have been given up.
              runbook: docs/guides/alerts.md#weirwebhooksundelivered
          - { exp_labels: { severity: warning, job: full }, exp_annotations: *undelivered }

  - name: overload alerts when it lasts
    interval: 15s
    input_series:
      - { series: 'weir_shed_total{job="lasting"}', values: 0x20 50+50x40 }
      - { series: 'weir_shed_total{job="brief"}', values: 0x20 50x40 }
    alert_rule_test:
      - alertname: WeirOverloaded
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: lasting }
            exp_annotations:
              summary: Weir is turning calls away for overload.
              runbook: docs/guides/alerts.md#weiroverloaded

  - name: a region that is cut off or never heard alerts, but not a short cut or one replica's trouble
    interval: 1m
    input_series:
      - { series: 'weir_region_up{peer="cut"}', values: 1x4 0x10 }
      - { series: 'weir_region_up{peer="new"}', values: 0x15 }
      - { series: 'weir_region_up{peer="brief"}', values: 1x6 0 0 1x6 }
      - { series: 'weir_region_up{peer="heard", instance="a"}', values: 0x15 }
      - { series: 'weir_region_up{peer="heard", instance="b"}', values: 1x15 }
    alert_rule_test:
      - alertname: WeirRegionCutOff
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, peer: cut }
            exp_annotations: { summary: No replica hears region cut., runbook: docs/guides/alerts.md#weirregioncutoff }
          - exp_labels: { severity: critical, peer: new }
            exp_annotations: { summary: No replica hears region new., runbook: docs/guides/alerts.md#weirregioncutoff }

  - name: a lasting lag alerts, but not that of a region which is or was cut off
    interval: 1m
    input_series:
      - { series: 'weir_region_lag_seconds{peer="slow"}', values: 1.5x20 }
      - { series: 'weir_region_up{peer="slow"}', values: 1x20 }
      - { series: 'weir_region_lag_seconds{peer="far"}', values: 0.2x20 }
      - { series: 'weir_region_up{peer="far"}', values: 1x20 }
      - { series: 'weir_region_lag_seconds{peer="cut"}', values: 0+60x20 }
      - { series: 'weir_region_up{peer="cut"}', values: 1 0x19 }
      - { series: 'weir_region_lag_seconds{peer="back"}', values: 0+60x10 0.1x9 }
      - { series: 'weir_region_up{peer="back"}', values: 1 0x9 1x9 }
    alert_rule_test:
      - { alertname: WeirRegionLagging, eval_time: 9m }
      - alertname: WeirRegionLagging
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, peer: slow }
            exp_annotations:
              summary: The charges of region slow come 1.5 s late on average.
              runbook: docs/guides/alerts.md#weirregionlagging

  - name: a backlog alerts when it lasts, and lost charges at once
    interval: 1m
    input_series:
      - { series: 'weir_region_backlog_seconds{peer="us"}', values: 0+60x20 }
      - { series: 'weir_region_backlog_seconds{peer="ap"}', values: 0x3 60 120 0x14 }
      - { series: 'weir_region_lost_total{peer="us"}', values: 0x4 7x15 }
      - { series: 'weir_region_lost_total{peer="ap"}', values: 0x20 }
    alert_rule_test:
      - alertname: WeirRegionBacklog
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, peer: us }
            exp_annotations:
              summary: Charges have waited 300 s for region us to read them.
              runbook: docs/guides/alerts.md#weirregionbacklog
      - alertname: WeirRegionChargesLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, peer: us }
            exp_annotations:
              summary: Replicas have dropped charges that region us never got.
              runbook: docs/guides/alerts.md#weirregionchargeslost
      - { alertname: WeirRegionChargesLost, eval_time: 20m }

  - name: a pool that stays shrunk alerts, but not one that has recovered or was made smaller by hand
    interval: 1m
    input_series:
      - { series: 'weir_pool_size{domain="api", limit="stuck"}', values: 1000 400x19 }
      - { series: 'weir_pool_full_size{domain="api", limit="stuck"}', values: 1000x20 }
      - { series: 'weir_pool_size{domain="api", limit="recovered"}', values: 400x9 1000 400x9 }
      - { series: 'weir_pool_full_size{domain="api", limit="recovered"}', values: 1000x20 }
      - { series: 'weir_pool_size{domain="api", limit="overridden"}', values: 1000 400x19 }
      - { series: 'weir_pool_full_size{domain="api", limit="overridden"}', values: 1000 400x19 }
    alert_rule_test:
      - { alertname: WeirPoolShrunk, eval_time: 15m }
      - alertname: WeirPoolShrunk
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, domain: api, limit: stuck }
            exp_annotations:
              summary: Pool stuck of domain api is at 40% of its full size.
              runbook: docs/guides/alerts.md#weirpoolshrunk

  - name: the loss of the last replica alerts
    interval: 1m
    input_series:
      - { series: 'weir_policy_load_ok{instance="a"}', values: 1x4 stale }
      - { series: 'weir_policy_load_ok{instance="b"}', values: 1x9 stale }
    alert_rule_test:
      - { alertname: WeirAbsent, eval_time: 9m }
      - alertname: WeirAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus reaches no replica of Weir.
              runbook: docs/guides/alerts.md#weirabsent
