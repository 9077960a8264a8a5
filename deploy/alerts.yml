groups:
  - name: operations
    rules:
      - alert: AminetDown
        expr: up{job="aminet"} == 0 or absent(up{job="aminet"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.instance \"The service\" }} does not answer."
          action: Read the end of its log, and start it again.

      - alert: AminetDatabaseDown
        expr: aminet_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot log predictions, and refuses them."
          action: Check that the database is running and has disk space. The service resumes by itself.

      - alert: AminetIssuerDown
        expr: aminet_issuer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the keys with which sign-ins are checked."
          action: The log line issuer_unavailable says why. Keys that it already has stay in use.

      - alert: AminetFailingRequests
        expr: >
          sum(rate(aminet_http_requests_total{status=~"5..", route!="/health/ready"}[5m]))
          / sum(rate(aminet_http_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail.
          action: Find the code under "Refusals and failures". For overloaded, add workers or replicas.

      - alert: AminetRefusedRequests
        expr: >
          sum(rate(aminet_http_requests_total{status=~"4..", method="POST"}[30m]))
          / sum(rate(aminet_http_requests_total{method="POST"}[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of requests for a prediction are refused.
          action: The log gives each refusal's code and caller. Ask that caller what has changed.

      - alert: AminetSlow
        expr: >
          histogram_quantile(0.95, sum by (le, route) (rate(
            aminet_http_request_seconds_bucket{route=~"/predict|/fhir/Patient/.*|/cds-services/.*"}[5m]
          ))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in twenty requests to {{ $labels.route }} takes over half a second."
          action: If "Time to commit" is high too, look at the database's disk. If not, add workers.

      - alert: AminetModelFaulty
        expr: max by (model) (aminet_model_faulty unless on (instance) aminet_models_folder_up == 0) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The promoted version of {{ $labels.model }} cannot be loaded."
          action: The log line model_load_failed says why. Copy the version again, or roll back.

      - alert: AminetModelsFolderLost
        expr: aminet_models_folder_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its models folder, and serves only what it had loaded."
          action: The log line models_folder_lost says why. Bring the folder back before any restart.

      - alert: AminetVersionsDisagree
        expr: count by (model) (max by (model, version) (aminet_model_active) == 1) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different versions of {{ $labels.model }}."
          action: Give every replica the same models folder, state.json included.

  - name: model health
    rules:
      - alert: AminetPatientsRefused
        expr: max by (model, cause, why, action) (aminet_refusal_alarm{model!=""}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Patients of {{ $labels.model }} have had no risk. {{ $labels.why }}."
          action: "{{ $labels.action }}"

      - alert: AminetServiceRefusing
        expr: max by (cause, why, action) (aminet_refusal_alarm{model=""}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Requests whose model is not known have been refused. {{ $labels.why }}."
          action: "{{ $labels.action }}"

      - alert: AminetSilent
        expr: max by (model) (aminet_traffic_alarm{check="silence"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has scored no patient for longer than AMINET_SILENT_HOURS."
          action: Check the system that sends its patients. If such pauses are usual, raise the setting.

      - alert: AminetDrift
        expr: max by (model, check) (aminet_drift_status) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has drifted from its training cohort: {{ $labels.check }}."
          action: Read the cause in GET /models/NAME/monitoring. Mend a changed name or unit at its source, or retrain.

      - alert: AminetDiscriminationFell
        expr: max by (model) (aminet_performance_alarm{check="discrimination"}) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} tells patients apart clearly worse than in training."
          action: Tell its clinical owner. Rule out drift and wrong outcomes, then retrain or roll back.

      - alert: AminetMiscalibrated
        expr: max by (model) (aminet_performance_alarm{check="calibration"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The probabilities of {{ $labels.model }} do not match the observed rate."
          action: Check that both kinds of outcome are reported, then recalibrate on an export.

      - alert: AminetOutcomesMissing
        expr: >
          max by (model, version) (aminet_live_outcomes_known_ratio < 0.5 and aminet_live_predictions >= 200)
          and on (model, version) aminet_model_active == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Most predictions of {{ $labels.model }} have no outcome, so its decay may go unseen."
          action: Report them with aminet outcomes import, for patients without the event too.

      - alert: AminetShadowFaulty
        expr: max by (model) (aminet_shadow_faulty) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The shadow of {{ $labels.model }} cannot be run. Responses are not affected."
          action: Copy that version again, or end the trial with aminet models shadow MODEL --stop.

      - alert: AminetMonitoringStale
        expr: >
          max by (model) (aminet_model_active) == 1
          unless time() - max by (model) (aminet_monitoring_timestamp_seconds) < 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is served but not watched: its health figures are old or missing."
          action: Look for monitoring_failed or database_failed in the log.

      - alert: AminetRunStopped
        expr: max by (model) (aminet_traffic_alarm{check="run_stopped"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A good run of {{ $labels.model }} is overdue, so its worklist is out of date."
          action: Tell the ward. The worklist's problem names a faulty export. If it has none, restart training.run.

      - alert: AminetRunFailed
        expr: max by (model) (aminet_traffic_alarm{check="run_failed"}) == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.model }} failed, so its worklist is going out of date."
          action: The page's health view names the fault. Mend the export.

      - alert: AminetAlertsNotSent
        expr: max by (model) (aminet_traffic_alarm{check="run_alerts"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The alerts of {{ $labels.model }} do not reach their receiver."
          action: Tell the ward to watch the worklist. The page's health view says which --notify URL fails.

      # A run judges the feed by its model's pace, and sooner. These hold with no run too.
      - alert: AminetFeedQuiet
        expr: >
          time() - max by (stream) (aminet_feed_last_timestamp_seconds{stream="results", outcome=~"kept|erased"}) > 3600
          or time() - max by (stream) (aminet_feed_last_timestamp_seconds{stream="admissions", outcome=~"kept|erased"}) > 6 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The HL7 feed has stopped sending {{ $labels.stream }}."
          action: Tell the ward. Check that aminet feed is running, and the interface engine's queue.

      - alert: AminetFeedRejecting
        expr: time() - max by (stream, outcome) (aminet_feed_last_timestamp_seconds{outcome!~"kept|repeat|unused|erased"}) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The HL7 feed rejects messages: {{ $labels.outcome }}."
          action: Each answer names the fault, in the interface engine's log. Have them mended and sent again.

      - alert: AminetRunLeftPatients
        expr: max by (model) (aminet_traffic_alarm{check="run_unscored"}) == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The run of {{ $labels.model }} gave no risk to some patients who were due one."
          action: The worklist names them, with the reasons. Have the ward assess them, and mend their records.
