# Examples. Put your own webhook and mail server in place of those under .invalid, which lead nowhere.
route:
  receiver: slack
  group_by: [alertname]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 4h
  routes:
    - matchers: [severity="critical"]
      receiver: email
      continue: true
    - receiver: slack

inhibit_rules:
  - source_matchers: [alertname="RaftsmanGroupStalled"]
    target_matchers: [alertname="RaftsmanGroupLagging"]
    equal: [consumergroup]

receivers:
  - name: slack
    slack_configs:
      - api_url: https://slack.invalid/services/your/webhook
        channel: "#alerts"
        send_resolved: true
        title: "{{ .CommonLabels.alertname }} is {{ .Status }}"
        fallback: "{{ .CommonLabels.alertname }} is {{ .Status }}"
        # A group's id is any text that a client chose. Escaped, it cannot make a link or call the channel.
        text: |-
          {{ range .Alerts }}{{ .Annotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}
          {{ end }}{{ .CommonAnnotations.description }}
        mrkdwn_in: [pretext]

  - name: email
    email_configs:
      - to: on-call@example.invalid
        from: alertmanager@example.invalid
        smarthost: smtp.invalid:587
        auth_username: alertmanager
        auth_password: change-me
        send_resolved: true
