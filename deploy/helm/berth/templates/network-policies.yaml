{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "-worker" "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8443 }]
      from:
        {{- range list "api" "controller" }}
        - podSelector:
            matchLabels: {{- include "berth.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{ port: 8081 }]
      from: {{ toJson . }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "-api" "api") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "api") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{ port: 8081 }]
      from: {{ toJson . }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "-controller" "controller") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
