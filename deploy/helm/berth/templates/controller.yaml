{{- $controller := .Values.controller }}
{{- $grants := list }}
{{- $granted := dict }}
{{- range $controller.grants }}
{{- if not (has .namespace $controller.namespaces) }}
{{- fail (printf "controller.grants: the namespace %q is not in controller.namespaces" .namespace) }}
{{- end }}
{{- $id := printf "%s/%s" .namespace .name }}
{{- if hasKey $granted $id }}
{{- fail (printf "controller.grants has %s twice" $id) }}
{{- end }}
{{- $_ := set $granted $id true }}
{{- $grants = append $grants (printf "%s=%s/%s/%s" .name .namespace .secret .key) }}
{{- end }}
{{- if and (ne $controller.defaultNamespace "default") (has "default" $controller.namespaces) }}
{{- fail "controller.namespaces cannot have \"default\" while controller.defaultNamespace is another: both would be the tenant \"default\"" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list . "-controller" "controller") | nindent 2 }}
spec:
  replicas: {{ int $controller.replicas }}
  selector:
    matchLabels: {{- include "berth.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" (list . "controller") | nindent 8 }}
      annotations: {{- include "berth.podAnnotations" (list . $controller) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "berth.name" . }}-controller
      securityContext: {{- include "berth.restrictedPod" . | nindent 8 }}
      {{- include "berth.placement" (list . "controller" $controller) | nindent 6 }}
      containers:
        - name: controller
          {{- include "berth.image" . | nindent 10 }}
          args: [controller]
          env:
            {{- include "berth.commonEnv" . | nindent 12 }}
            - name: BERTH_NAME
              value: $(POD_NAME)
            {{- include "berth.env" (mergeOverwrite (dict
                  "BERTH_HEALTH_LISTEN" "0.0.0.0:8081"
                  "BERTH_RELEASE" (include "berth.name" .)
                  "BERTH_NAMESPACE" (join "," $controller.namespaces)
                  "BERTH_DEFAULT_NAMESPACE" $controller.defaultNamespace
                  "BERTH_GRANT" (join "," $grants)
                  "BERTH_MAX_WORKERS" (int $controller.maxWorkersPerNamespace)
                  "BERTH_MAX_WORKER_MEMORY" $controller.maxWorkerMemory
                  "BERTH_LEASE" $controller.lease
                ) $controller.env) | trim | nindent 12 }}
          ports:
            - { name: health, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $controller.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "berth.restrictedContainer" . | nindent 12 }}
          volumeMounts: {{- include "berth.commonMounts" . | nindent 12 }}
      volumes:
        - name: cluster-tls
          secret: { secretName: {{ include "berth.tlsSecret" (list . "api") | quote }}, defaultMode: 288 } # 0440
        - name: authorities
          configMap: { name: {{ include "berth.name" . }}-authorities }
