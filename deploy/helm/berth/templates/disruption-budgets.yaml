{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component, $most := dict "api" 1 "controller" 1 "worker" .Values.podDisruptionBudget.workersUnavailable }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" (list $ (printf "-%s" $component) $component) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $most }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
