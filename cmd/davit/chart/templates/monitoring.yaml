{{- $labels := include "davit.labels" . | fromJson }}
{{- $name := dict "name" .Release.Name "namespace" .Release.Namespace }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (dict "labels" (merge dict $labels .Values.podMonitor.labels)) $name | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .Values.podMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ merge (dict "labels" (merge dict $labels .Values.alerts.labels)) $name | toJson }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (print .Release.Name "-dashboard") "labels" (merge dict $labels .Values.dashboard.labels)) $name | toJson }}
data:
  davit.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
