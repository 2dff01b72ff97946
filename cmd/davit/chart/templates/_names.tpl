{{- define "davit.labels" -}}
{{ dict "app.kubernetes.io/name" "davit" "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- end }}

{{- /* The metadata of an object that is named after the release. */}}
{{- define "davit.metadata" -}}
{name: "{{ .Release.Name }}", namespace: "{{ .Release.Namespace }}", labels: {{ include "davit.labels" . }}}
{{- end }}

{{- /* A Service's name may not start with a digit. */}}
{{- define "davit.service" -}}
{{ if regexMatch "^[0-9]" .Release.Name }}davit-{{ end }}{{ .Release.Name }}
{{- end }}
