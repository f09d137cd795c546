groups:
  - name: nightdesk
    rules:
      - alert: NightdeskNodeDown
        expr: up{job="nightdesk"} == 0
        for: 2m
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: NightdeskNoLeader
        expr: nightdesk_has_leader == 0
        for: 30s
        annotations: { summary: "{{ $labels.instance }} knows of no leader, and refuses events" }
      - alert: NightdeskRefusesEvents
        expr: sum by (instance, status) (rate(nightdesk_ingest_refused_total{status=~"5.."}[5m])) > 0
        annotations: { summary: "{{ $labels.instance }} answers senders with {{ $labels.status }}" }
      - alert: NightdeskMemberLost
        expr: max(nightdesk_members) - max(nightdesk_members_live) > 0
        for: 2m
        annotations: { summary: "{{ $value }} of the cluster's nodes do not answer its leader" }
      - alert: NightdeskTopicRefusesEvents
        expr: sum by (topic, cause) (increase(nightdesk_topic_refused_total[5m])) > 0
        for: 10m
        annotations: { summary: "{{ $labels.topic }} keeps refusing events; the cause is {{ $labels.cause }}" }
      - alert: NightdeskDiskFilling
        expr: nightdesk_disk_free_bytes / nightdesk_disk_bytes < 0.15
        for: 5m
        annotations: { summary: "The disk of {{ $labels.instance }} is nearly full" }
      - alert: NightdeskDamage
        expr: nightdesk_damaged_chunks > 0
        for: 10m
        annotations: { summary: "{{ $labels.instance }} has damage that no peer has repaired" }
      - alert: NightdeskSubscriberDown
        expr: max by (topic, subscription) (nightdesk_subscription_state{state=~"down|disabled"}) == 1
        for: 15m
        annotations: { summary: "{{ $labels.topic }}/{{ $labels.subscription }} takes no deliveries" }
      - alert: NightdeskSubscriptionFailing
        expr: max by (topic, subscription) (nightdesk_subscription_state{state="failing"}) == 1
        for: 15m
        annotations: { summary: "The oldest event of {{ $labels.topic }}/{{ $labels.subscription }} fails, and nothing succeeds" }
      - alert: NightdeskOldPendingEvent
        expr: max by (topic, subscription) (nightdesk_subscription_oldest_pending_seconds) > 3600
        annotations: { summary: "An event of {{ $labels.topic }}/{{ $labels.subscription }} has waited for over an hour" }
      - alert: NightdeskAttemptsFailing
        expr: sum(rate(nightdesk_delivery_attempts_total{status!="2xx"}[5m])) / sum(rate(nightdesk_delivery_attempts_total[5m])) > 0.1
        for: 15m
        annotations: { summary: "Over a tenth of delivery attempts get no 2xx" }
      - alert: NightdeskSlowDelivery
        expr: histogram_quantile(0.9, sum by (le) (rate(nightdesk_delivery_seconds_bucket[5m]))) > 60
        for: 15m
        annotations: { summary: "A tenth of events take over a minute from storage to delivery" }
      - alert: NightdeskDeadLetters
        expr: max by (topic, subscription) (delta(nightdesk_subscription_dead[15m])) > 0
        annotations: { summary: "{{ $labels.topic }}/{{ $labels.subscription }} has new dead letters" }
      - alert: NightdeskEventsExpired
        expr: max by (topic, subscription) (increase(nightdesk_subscription_expired_total[15m])) > 0
        annotations: { summary: "Retention took events that {{ $labels.topic }}/{{ $labels.subscription }} never got" }
