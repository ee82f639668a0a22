{{- $api := .Values.api }}
{{- $scheme := empty $api.tlsSecret | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list . "-api" "api") | nindent 2 }}
spec:
  replicas: {{ int $api.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "berth.selector" (list . "api") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" (list . "api") | nindent 8 }}
      annotations: {{- include "berth.podAnnotations" (list . $api) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "berth.name" . }}
      automountServiceAccountToken: false
      securityContext: {{- include "berth.restrictedPod" . | nindent 8 }}
      {{- include "berth.placement" (list . "api" $api) | nindent 6 }}
      containers:
        - name: api
          {{- include "berth.image" . | nindent 10 }}
          args: [api]
          env:
            {{- include "berth.commonEnv" . | nindent 12 }}
            {{- include "berth.apiKeyEnv" . | nindent 12 }}
            {{- include "berth.env" (mergeOverwrite (dict
                  "BERTH_LISTEN" "0.0.0.0:8080"
                  "BERTH_METRICS_LISTEN" "0.0.0.0:8081"
                  "BERTH_DOMAIN" (include "berth.domain" .)
                  "BERTH_TLS_CERT" (empty $api.tlsSecret | ternary "" "/etc/berth/site/tls.crt")
                  "BERTH_TLS_KEY" (empty $api.tlsSecret | ternary "" "/etc/berth/site/tls.key")
                ) $api.env) | trim | nindent 12 }}
          ports:
            - { name: api, containerPort: 8080 }
            - { name: metrics, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 300
          # Not /readyz: in an outage of the database, clients should get a 503 to retry, not a refused connection.
          readinessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: { sleep: { seconds: 3 } } # until the Service has stopped sending
          resources: {{ toJson $api.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "berth.restrictedContainer" . | nindent 12 }}
          volumeMounts:
            {{- include "berth.commonMounts" . | nindent 12 }}
            {{- if $api.tlsSecret }}
            - { name: site-tls, mountPath: /etc/berth/site, readOnly: true }
            {{- end }}
      volumes:
        - name: cluster-tls
          secret: { secretName: {{ include "berth.tlsSecret" (list . "api") | quote }}, defaultMode: 288 } # 0440
        - name: authorities
          configMap: { name: {{ include "berth.name" . }}-authorities }
        {{- with $api.tlsSecret }}
        - name: site-tls
          secret: { secretName: {{ quote . }}, defaultMode: 288 }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "" "api") | nindent 2 }}
  annotations: {{ toJson $api.service.annotations }}
spec:
  type: {{ $api.service.type }}
  selector: {{- include "berth.selector" (list . "api") | nindent 4 }}
  ports:
    - { name: {{ lower $scheme }}, port: {{ int $api.service.port }}, targetPort: api }
