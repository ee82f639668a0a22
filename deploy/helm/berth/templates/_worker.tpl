{{/* The addresses behind the Service "kubernetes", which are public on some managed clusters. */}}
{{- define "berth.apiServerAddresses" -}}
{{- $addresses := list -}}
{{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").endpoints -}}
{{- $addresses = concat $addresses .addresses -}}
{{- end -}}
{{- $addresses | sortAlpha | join "," -}}
{{- end }}

{{/* A worker's pod, for the general workers and for those of every WarmPool. The controller looks for "worker". */}}
{{- define "berth.workerPod" -}}
{{- $workers := .Values.workers -}}
metadata:
  labels:
    {{- include "berth.labels" (list . "worker") | nindent 4 }}
    berth.dev/group: general
  annotations: {{- include "berth.podAnnotations" (list . $workers) | nindent 4 }}
spec:
  serviceAccountName: {{ include "berth.name" . }}
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ int $workers.terminationGracePeriodSeconds }}
  {{- with $workers.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- include "berth.placement" (list . "worker" $workers) | nindent 2 }}
  initContainers:
    # A VM's files are hard links and sparse files, which the container's overlay would turn into whole copies.
    - name: data
      {{- include "berth.image" . | nindent 6 }}
      command: [cp, --archive, --sparse=always, --remove-destination, /usr/share/berth/., /var/lib/berth]
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER] }
      resources:
        requests: { cpu: 10m, memory: 16Mi }
      volumeMounts:
        - { name: data, mountPath: /var/lib/berth }
  containers:
    # Its monitor is PID 1, so no VM outlives the container, and a new one starts with none in a cgroup of its own.
    - name: worker
      {{- include "berth.image" . | nindent 6 }}
      args: [worker]
      env:
        {{- include "berth.commonEnv" . | nindent 8 }}
        {{- include "berth.apiKeyEnv" . | nindent 8 }}
        - name: POD_IP
          valueFrom: { fieldRef: { fieldPath: status.podIP } }
        - name: POD_IPS
          valueFrom: { fieldRef: { fieldPath: status.podIPs } }
        - name: NODE_IPS
          valueFrom: { fieldRef: { fieldPath: status.hostIPs } }
        - name: BERTH_NAME
          value: $(POD_NAME)
        - name: BERTH_ADVERTISE
          value: $(POD_IP):8443
        - name: BERTH_EGRESS_DENY_RANGE
          value: {{ concat (list "$(POD_IPS)" "$(NODE_IPS)" "$(KUBERNETES_SERVICE_HOST)" (include "berth.apiServerAddresses" .)) .Values.egress.clusterRanges | compact | join "," | quote }}
        {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_SESSION_TOKEN" }}
        - name: {{ . }}
          valueFrom:
            secretKeyRef:
              name: {{ $.Values.s3.existingSecret | default (printf "%s-s3" (include "berth.name" $)) | quote }}
              key: {{ . }}
              optional: {{ eq . "AWS_SESSION_TOKEN" }}
        {{- end }}
        {{- include "berth.env" (mergeOverwrite (dict
              "BERTH_LISTEN" "0.0.0.0:8443"
              "BERTH_HEALTH_LISTEN" "0.0.0.0:8081"
              "BERTH_DOMAIN" (include "berth.domain" .)
              "BERTH_REQUIRE_KVM" (toString .Values.requireKvm)
              "BERTH_SECRETS_KEY" "/etc/berth/keys/secrets-key"
              "BERTH_S3_URL" .Values.s3.url
              "BERTH_S3_REGION" .Values.s3.region
              "BERTH_S3_CA" (empty .Values.s3.ca | ternary "" "/etc/berth/authorities/s3.pem")
              "BERTH_LEASE" $workers.lease
              "BERTH_MAX_SANDBOXES" (int $workers.maxSandboxes)
              "BERTH_CACHE_SIZE" $workers.cacheSize
              "BERTH_EGRESS_DEFAULT" .Values.egress.default
              "BERTH_EGRESS_ALLOW_RANGE" (join "," .Values.egress.allowRanges)
              "BERTH_DNS" (join "," .Values.egress.dns)
              "BERTH_UPSTREAM_CA" (empty .Values.egress.upstreamCa | ternary "" "/etc/berth/authorities/upstream.pem")
            ) $workers.env) | trim | nindent 8 }}
      ports:
        - { name: cluster, containerPort: 8443 }
        - { name: health, containerPort: 8081 }
      startupProbe:
        httpGet: { path: /healthz, port: health }
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 900
      readinessProbe:
        httpGet: { path: /readyz, port: health }
        periodSeconds: 2
        timeoutSeconds: 6
      # A restart ends every sandbox of the pod, so it takes five minutes of silence.
      livenessProbe:
        httpGet: { path: /healthz, port: health }
        periodSeconds: 30
        timeoutSeconds: 10
        failureThreshold: 10
      resources: {{ toJson $workers.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        privileged: true
        runAsUser: 0
        readOnlyRootFilesystem: true
      volumeMounts:
        {{- include "berth.commonMounts" . | nindent 8 }}
        - { name: keys, mountPath: /etc/berth/keys, readOnly: true }
        - { name: data, mountPath: /var/lib/berth }
  volumes:
    # For root alone, which reads them before the server drops its privileges. Gateways share these mounts.
    - name: cluster-tls
      secret: { secretName: {{ include "berth.tlsSecret" (list . "worker") | quote }}, defaultMode: 256 } # 0400
    - name: keys
      secret:
        secretName: {{ include "berth.keysSecret" . | quote }}
        items: [{ key: secrets-key, path: secrets-key }]
        defaultMode: 256
    - name: authorities
      configMap: { name: {{ include "berth.name" . }}-authorities }
    - name: data
      {{- /* Helm merges the default into whatever is given. */}}
      {{- toYaml (omit $workers.dataVolume "emptyDir" | default $workers.dataVolume) | nindent 6 }}
{{- end }}
