# Prometheus alert rules. They expect the scrape job to be named boltsight.
groups:
  - name: boltsight
    rules:
      - alert: BoltsightDown
        expr: up{job="boltsight"} == 0 or boltsight_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is not taking frames"}

      - alert: BoltsightFaults
        expr: increase(boltsight_outcomes_total{outcome="faults"}[1h]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} found faults; its alarms and its log name them"}

      - alert: BoltsightPassInDoubt
        expr: increase(boltsight_diagnoses_total[1h]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} doubts a whole pass: {{ $labels.cause }}"}

      - alert: BoltsightCoverageLow
        expr: increase(boltsight_coverage_sum[6h]) / increase(boltsight_coverage_count[6h]) < 0.8
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} checks under 80% of the {{ $labels.of }}"}

      # As when a window gets dirty.
      - alert: BoltsightCoverageFalling
        expr: >-
          increase(boltsight_coverage_sum[6h]) / increase(boltsight_coverage_count[6h])
          < increase(boltsight_coverage_sum[7d]) / increase(boltsight_coverage_count[7d]) - 0.03
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} checks less of the {{ $labels.of }} than in the past week"}

      # Leave this out for a daemon that is only meant to detect.
      - alert: BoltsightNotInspecting
        expr: boltsight_ready == 1 unless on(instance) boltsight_reference_bolts
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no reference, so it inspects nothing"}

      - alert: BoltsightInspectionSlow
        expr: >-
          histogram_quantile(0.9, rate(boltsight_stage_seconds_bucket{stage="inspection"}[10m])) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes over 5 s to inspect a frame"}

      - alert: BoltsightFramesLost
        expr: increase(boltsight_frames_total{outcome="dropped"}[10m]) > 0 or increase(boltsight_missed_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} lost frames, so some bolts were not inspected"}

      - alert: BoltsightFramesFailing
        expr: increase(boltsight_frames_total{outcome="error"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused frames; its results say why"}

      - alert: BoltsightScannerGone
        expr: boltsight_input_peers == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "No scanner is connected to {{ $labels.instance }}"}

      # Set this to the longest time that may pass between two trains.
      - alert: BoltsightScannerSilent
        expr: boltsight_last_frame_age_seconds > 12 * 3600
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has had no frame for 12 hours"}

      - alert: BoltsightNobodyListens
        expr: boltsight_output_peers == 0 or increase(boltsight_unsent_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Nothing takes the results of {{ $labels.instance }}"}

      - alert: BoltsightBehind
        expr: increase(boltsight_behind_total[10m]) > 0 or boltsight_queue_bytes / boltsight_queue_limit_bytes > 0.8
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not keeping up with the scanner"}

      - alert: BoltsightGpuUnused
        expr: boltsight_gpu_unused == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has an NVIDIA driver but runs on the CPU; its log says why"}

      - alert: BoltsightDiskFailing
        expr: increase(boltsight_unwritten_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its {{ $labels.file }}"}

      - alert: BoltsightWebhookFailing
        expr: boltsight_webhook_waiting > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "The alarms of {{ $labels.instance }} are not reaching its webhook"}

      - alert: BoltsightWebhookRefused
        expr: boltsight_webhook_parked > 0
        labels: {severity: critical}
        annotations: {summary: "The receiver refused alarms of {{ $labels.instance }}; `boltsight parked` lists them"}

      - alert: BoltsightReloadFailed
        expr: increase(boltsight_reload_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} still uses its old models and references"}

      - alert: BoltsightRestarting
        expr: changes(process_start_time_seconds{job="boltsight"}[1h]) > 2
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps restarting"}
