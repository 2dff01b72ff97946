{{- if .Values.webhooks.enabled }}
# The API server reaches the plugins' webhooks through this.
apiVersion: v1
kind: Service
metadata: {name: "{{ include "davit.service" . }}", namespace: "{{ .Release.Namespace }}", labels: {{ include "davit.labels" . }}}
spec:
  selector: {{ include "davit.labels" . }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "davit.metadata" $ }}
spec:
  podSelector:
    matchLabels: {{ include "davit.labels" $ }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8081, protocol: TCP}]
      {{- with .metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.webhooks.enabled }}
    - ports: [{port: 9443, protocol: TCP}]
      {{- with .webhooksFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
