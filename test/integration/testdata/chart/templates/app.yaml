apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  size: "{{ .Values.size | default 1 }}"
  {{- if .Values.extra }}
  extra: "yes"
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: app}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: app}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: app, namespace: {{ .Release.Namespace }} }]
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: app}
spec: {size: {{ .Values.size | default 1 }} }
