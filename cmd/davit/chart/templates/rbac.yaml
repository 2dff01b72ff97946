{{- if contains "." .Release.Name }}{{ fail "the release's name may have only lower-case letters, digits and '-'" }}{{ end }}
{{- $name := .Release.Name }}
{{- $namespace := .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "davit.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ $namespace }}:{{ $name }}", labels: {{ include "davit.labels" . }}}
rules:
  - {apiGroups: [davit.dev], resources: [plugins], verbs: [get, list, watch]}
  - {apiGroups: [davit.dev], resources: [plugins/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ $namespace }}:{{ $name }}", labels: {{ include "davit.labels" . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $namespace }}:{{ $name }}"}
subjects:
  - {kind: ServiceAccount, name: "{{ $name }}", namespace: "{{ $namespace }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "davit.metadata" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["{{ $name }}"], verbs: [get, watch, update]}
  {{- if .Values.webhooks.enabled }}
  - {apiGroups: [""], resources: [secrets], resourceNames: ["{{ $name }}-webhooks"], verbs: [get, list, watch, create, patch]}
  {{- end }}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "davit.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ $name }}"}
subjects:
  - {kind: ServiceAccount, name: "{{ $name }}", namespace: "{{ $namespace }}"}
---
# The API server queues by account. This keeps renewals of the Lease out of the plugins' queues.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: "{{ $namespace }}.{{ $name }}.lease", labels: {{ include "davit.labels" . }}}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: "{{ $name }}", namespace: "{{ $namespace }}"}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: ["{{ $namespace }}"], verbs: [get, watch, create, update]}
