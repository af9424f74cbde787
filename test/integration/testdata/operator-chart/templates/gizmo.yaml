apiVersion: tenant.example/v1
kind: Gizmo
metadata:
  name: first
spec: {{ toJson .Values.spec }}
