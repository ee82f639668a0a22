# The controller makes each WarmPool's Deployment from this, and has it own them, so they go with the release.
apiVersion: v1
kind: PodTemplate
metadata: {{- include "berth.metadata" (list . "-pool" "worker") | nindent 2 }}
template: {{- include "berth.workerPod" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list . "-worker" "worker") | nindent 2 }}
spec:
  replicas: {{ int .Values.workers.replicas }}
  progressDeadlineSeconds: 1200
  # The sandboxes of a worker that stops need a new one to go to.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "berth.selector" (list . "worker") | nindent 6 }}
      berth.dev/group: general
  template: {{- include "berth.workerPod" . | nindent 4 }}
