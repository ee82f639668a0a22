{{/* Short enough for "-pool-" and a pool's group to follow in 63 characters. */}}
{{- define "berth.name" -}}
{{- $name := contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name) -}}
{{- if gt (len $name) 30 -}}
{{- printf "%s-%s" ($name | trunc 23 | trimSuffix "-") ($name | sha256sum | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ SUFFIX COMPONENT). */}}
{{- define "berth.metadata" -}}
name: {{ include "berth.name" (first .) }}{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" (list (first .) (last .)) | nindent 2 }}
{{- end }}

{{- define "berth.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "berth.keysSecret" -}}
{{ .Values.keys.existingSecret | default (printf "%s-keys" (include "berth.name" .)) }}
{{- end }}

{{/* Takes (list $ "api") or (list $ "worker"). */}}
{{- define "berth.tlsSecret" -}}
{{ get (first .).Values.clusterTls (printf "%sSecret" (last .)) | default (printf "%s-%s-tls" (include "berth.name" (first .)) (last .)) }}
{{- end }}

{{/* Behind an Ingress with TLS, URLs need the port 443 to be https. */}}
{{- define "berth.domain" -}}
{{ .Values.domain }}{{ if and .Values.ingress.enabled .Values.ingress.tlsSecret (not (contains ":" .Values.domain)) }}:443{{ end }}
{{- end }}

{{/* Takes names and values, and leaves out those that are empty. Kubernetes would expand a $(NAME) in a value. */}}
{{- define "berth.env" -}}
{{- range $name, $value := . }}
{{- if ne (toString $value) "" }}
- name: {{ $name }}
  value: {{ $value | toString | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.commonEnv" -}}
- name: POD_NAME
  valueFrom: { fieldRef: { fieldPath: metadata.name } }
- name: BERTH_DATABASE
  valueFrom:
    secretKeyRef:
      name: {{ .Values.database.existingSecret | default (printf "%s-database" (include "berth.name" .)) | quote }}
      key: url
- name: BERTH_CLUSTER_TLS
  value: /etc/berth/cluster
{{- if .Values.database.ca }}
- name: PGSSLROOTCERT
  value: /etc/berth/authorities/database.pem
{{- end }}
{{- end }}

{{- define "berth.apiKeyEnv" -}}
- name: BERTH_API_KEY
  valueFrom: { secretKeyRef: { name: {{ include "berth.keysSecret" . | quote }}, key: api-key } }
{{- end }}

{{- define "berth.commonMounts" -}}
- { name: cluster-tls, mountPath: /etc/berth/cluster, readOnly: true }
- { name: authorities, mountPath: /etc/berth/authorities, readOnly: true }
{{- end }}

{{/* Takes (list $ VALUES-OF-THE-COMPONENT). Pods read their settings once, so a change must replace them. */}}
{{- define "berth.podAnnotations" -}}
{{- $values := (first .).Values -}}
berth.dev/settings: {{ list $values.database $values.s3 $values.egress.upstreamCa | toJson | sha256sum | quote }}
{{- with (last .).podAnnotations }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT VALUES-OF-THE-COMPONENT). */}}
{{- define "berth.placement" -}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "berth.selector" (initial .) | nindent 8 }}
{{- end }}

{{- define "berth.restrictedPod" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "berth.restrictedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}
