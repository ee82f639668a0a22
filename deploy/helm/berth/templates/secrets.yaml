{{- $name := include "berth.name" . }}
{{- if eq (empty .Values.database.url) (empty .Values.database.existingSecret) }}
{{- fail "set either database.url or database.existingSecret" }}
{{- end }}
{{- if not .Values.s3.url }}
{{- fail "set s3.url, as https://HOST/BUCKET" }}
{{- end }}
{{- if eq (empty (and .Values.s3.accessKeyId .Values.s3.secretAccessKey)) (empty .Values.s3.existingSecret) }}
{{- fail "set either s3.accessKeyId and s3.secretAccessKey, or s3.existingSecret" }}
{{- end }}
{{- if ne (empty .Values.clusterTls.apiSecret) (empty .Values.clusterTls.workerSecret) }}
{{- fail "clusterTls.apiSecret and clusterTls.workerSecret go together" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "-authorities" "settings") | nindent 2 }}
data:
  database.pem: {{ toJson .Values.database.ca }}
  s3.pem: {{ toJson .Values.s3.ca }}
  upstream.pem: {{ toJson .Values.egress.upstreamCa }}
{{- with .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list $ "-database" "settings") | nindent 2 }}
data:
  url: {{ trim . | b64enc | quote }}
{{- end }}
{{- if not .Values.s3.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "-s3" "settings") | nindent 2 }}
data:
  AWS_ACCESS_KEY_ID: {{ trim .Values.s3.accessKeyId | b64enc | quote }}
  AWS_SECRET_ACCESS_KEY: {{ trim .Values.s3.secretAccessKey | b64enc | quote }}
{{- end }}
{{- if not .Values.keys.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-keys" $name)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" (list . "-keys" "settings") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # without it, nothing in the bucket can be read
data:
  api-key: {{ get $kept "api-key" | default (randBytes 32 | sha256sum | trunc 40 | printf "e2b_%s" | b64enc) | quote }}
  secrets-key: {{ get $kept "secrets-key" | default (randBytes 32 | sha256sum | b64enc) | quote }}
{{- end }}
{{- if not .Values.clusterTls.apiSecret }}
{{- $certificates := dict }}
{{- range list "api" "worker" }}
{{- $_ := set $certificates . (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $name .)).data }}
{{- end }}
{{- /* The authority's key is thrown away, so the two are only ever made together. */}}
{{- if not (and $certificates.api $certificates.worker) }}
{{- $authority := genCA "Berth cluster" 3650 }}
{{- range list "api" "worker" }}
{{- $leaf := genSignedCert (printf "berth-%s" .) nil (list (printf "berth-%s" .)) 3650 $authority }}
{{- $_ := set $certificates . (dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key)) }}
{{- end }}
{{- end }}
{{- range $role, $data := $certificates }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "berth.metadata" (list $ (printf "-%s-tls" $role) $role) | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
