# For `promtool test rules`. Each series is healthy for 10 minutes, and then is not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="nightdesk",instance="a"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: NightdeskNodeDown, eval_time: 10m }
      - alertname: NightdeskNodeDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { job: "nightdesk", instance: "a" }
            exp_annotations: { summary: "a does not answer" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_has_leader{instance="a"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: NightdeskNoLeader, eval_time: 10m }
      - alertname: NightdeskNoLeader
        eval_time: 13m
        exp_alerts:
          - exp_labels: { instance: "a" }
            exp_annotations: { summary: "a knows of no leader, and refuses events" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_ingest_refused_total{instance="a",status="507"}', values: 0x10 1+1x30 }
      - { series: 'nightdesk_ingest_refused_total{instance="a",status="401"}', values: 0+9x40 }
    alert_rule_test:
      - { alertname: NightdeskRefusesEvents, eval_time: 10m }
      - alertname: NightdeskRefusesEvents
        eval_time: 12m
        exp_alerts:
          - exp_labels: { instance: "a", status: "507" }
            exp_annotations: { summary: "a answers senders with 507" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_members', values: 3x41 }
      - { series: 'nightdesk_members_live', values: 3x10 2x30 }
    alert_rule_test:
      - { alertname: NightdeskMemberLost, eval_time: 10m }
      - alertname: NightdeskMemberLost
        eval_time: 14m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: { summary: "1 of the cluster's nodes do not answer its leader" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_topic_refused_total{topic="t",cause="signature"}', values: 0x10 1+1x30 }
    alert_rule_test:
      - { alertname: NightdeskTopicRefusesEvents, eval_time: 10m }
      - alertname: NightdeskTopicRefusesEvents
        eval_time: 22m
        exp_alerts:
          - exp_labels: { topic: "t", cause: "signature" }
            exp_annotations: { summary: "t keeps refusing events; the cause is signature" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_disk_bytes{instance="a"}', values: 100x41 }
      - { series: 'nightdesk_disk_free_bytes{instance="a"}', values: 16x10 14x30 }
    alert_rule_test:
      - { alertname: NightdeskDiskFilling, eval_time: 10m }
      - alertname: NightdeskDiskFilling
        eval_time: 17m
        exp_alerts:
          - exp_labels: { instance: "a" }
            exp_annotations: { summary: "The disk of a is nearly full" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_damaged_chunks{instance="a"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: NightdeskDamage, eval_time: 10m }
      - alertname: NightdeskDamage
        eval_time: 22m
        exp_alerts:
          - exp_labels: { instance: "a" }
            exp_annotations: { summary: "a has damage that no peer has repaired" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_subscription_state{topic="t",subscription="s",state="down"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: NightdeskSubscriberDown, eval_time: 10m }
      - alertname: NightdeskSubscriberDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: { topic: "t", subscription: "s" }
            exp_annotations: { summary: "t/s takes no deliveries" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_subscription_state{topic="t",subscription="s",state="failing"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: NightdeskSubscriptionFailing, eval_time: 10m }
      - alertname: NightdeskSubscriptionFailing
        eval_time: 27m
        exp_alerts:
          - exp_labels: { topic: "t", subscription: "s" }
            exp_annotations: { summary: "The oldest event of t/s fails, and nothing succeeds" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_subscription_oldest_pending_seconds{topic="t",subscription="s"}', values: 3000+60x40 }
    alert_rule_test:
      - { alertname: NightdeskOldPendingEvent, eval_time: 10m }
      - alertname: NightdeskOldPendingEvent
        eval_time: 12m
        exp_alerts:
          - exp_labels: { topic: "t", subscription: "s" }
            exp_annotations: { summary: "An event of t/s has waited for over an hour" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_delivery_attempts_total{status="2xx"}', values: 0+10x41 }
      - { series: 'nightdesk_delivery_attempts_total{status="5xx"}', values: 0+1x10 20+10x30 }
    alert_rule_test:
      - { alertname: NightdeskAttemptsFailing, eval_time: 10m }
      - alertname: NightdeskAttemptsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: { summary: "Over a tenth of delivery attempts get no 2xx" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_delivery_seconds_bucket{le="1"}', values: 0+10x10 100x30 }
      - { series: 'nightdesk_delivery_seconds_bucket{le="60"}', values: 0+10x10 100x30 }
      - { series: 'nightdesk_delivery_seconds_bucket{le="300"}', values: 0+10x41 }
      - { series: 'nightdesk_delivery_seconds_bucket{le="+Inf"}', values: 0+10x41 }
    alert_rule_test:
      - { alertname: NightdeskSlowDelivery, eval_time: 10m }
      - alertname: NightdeskSlowDelivery
        eval_time: 28m
        exp_alerts:
          - exp_labels: {}
            exp_annotations: { summary: "A tenth of events take over a minute from storage to delivery" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_subscription_dead{topic="t",subscription="s"}', values: 5x10 6x30 }
    alert_rule_test:
      - { alertname: NightdeskDeadLetters, eval_time: 10m }
      - alertname: NightdeskDeadLetters
        eval_time: 12m
        exp_alerts:
          - exp_labels: { topic: "t", subscription: "s" }
            exp_annotations: { summary: "t/s has new dead letters" }
  - interval: 1m
    input_series:
      - { series: 'nightdesk_subscription_expired_total{topic="t",subscription="s"}', values: 5x10 6x30 }
    alert_rule_test:
      - { alertname: NightdeskEventsExpired, eval_time: 10m }
      - alertname: NightdeskEventsExpired
        eval_time: 12m
        exp_alerts:
          - exp_labels: { topic: "t", subscription: "s" }
            exp_annotations: { summary: "Retention took events that t/s never got" }
