{{- if .Values.ingress.enabled }}
{{- $domain := required "an Ingress needs the value \"domain\"" .Values.domain | splitList ":" | first }}
{{- $hosts := list (printf "api.%s" $domain) (printf "*.%s" $domain) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "berth.metadata" (list . "" "api") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - { secretName: {{ quote . }}, hosts: {{ toJson $hosts }} }
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "berth.name" $ }}, port: { number: {{ int $.Values.api.service.port }} } }
    {{- end }}
{{- end }}
