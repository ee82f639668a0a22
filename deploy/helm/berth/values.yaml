# docs/kubernetes.md explains these. A database and a bucket are all that is required.

image:
  repository: localhost/berth # where you pushed what scripts/build-image made
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The API is api.DOMAIN, and a sandbox's port is PORT-ID.DOMAIN. It may end in :PORT.
domain: ""

# Off, a node without KVM emulates its guests. Emulation is not a security boundary.
requireKvm: true

database:
  url: "" # postgresql://USER:PASSWORD@HOST/NAME?sslmode=verify-full
  existingSecret: "" # or a Secret with the key "url"
  ca: "" # PEM

s3:
  url: "" # https://HOST[:PORT]/BUCKET[/PREFIX]
  region: ""
  accessKeyId: ""
  secretAccessKey: ""
  existingSecret: "" # or a Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN
  ca: "" # PEM

# Made at the first install and kept. Bring your own if you render the chart without a cluster, as Argo CD does.
keys:
  existingSecret: "" # with "api-key" and "secrets-key"
clusterTls: # each with ca.crt, tls.crt and tls.key, from one authority that signs nothing else
  apiSecret: "" # for the DNS name berth-api
  workerSecret: "" # for the DNS name berth-worker

egress:
  default: allow # for sandboxes that have no policy
  # Pod, service and node ranges, which no sandbox can reach whatever else is allowed. Private ranges are closed anyway,
  # unless allowRanges opens them.
  clusterRanges: []
  allowRanges: []
  dns: [] # the cluster's resolver
  upstreamCa: "" # PEM

api:
  replicas: 2
  tlsSecret: "" # a kubernetes.io/tls Secret, to serve HTTPS
  service:
    type: ClusterIP
    port: 8080
    annotations: {}
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 1Gi }
  env: {} # any option, as BERTH_MAX_CONNECTIONS: "8192"
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# All but replicas, maxSandboxes and the memory request also holds for the workers of a WarmPool.
workers:
  replicas: 2 # may be 0, if WarmPools bring all the workers
  maxSandboxes: 16
  lease: 30s
  terminationGracePeriodSeconds: 900 # to suspend every sandbox to S3
  # No memory limit: on reaching it, Kubernetes kills every sandbox of the pod. Each VM has a limit of its own.
  resources:
    requests: { cpu: "1", memory: 10Gi }
  cacheSize: 16G
  dataVolume: # it needs holes and hard links, as ext4, XFS and btrfs have
    emptyDir: {}
  env: {} # any option, as BERTH_REGISTRY_MIRROR: https://mirror.example
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  priorityClassName: ""

controller:
  replicas: 2
  # The namespaces whose Templates and WarmPools count. Each must exist, and is the tenant of the same name.
  namespaces: [default]
  defaultNamespace: default # this one is the tenant "default"
  # Whoever may write a WarmPool gets privileged pods, up to these bounds.
  maxWorkersPerNamespace: 8
  maxWorkerMemory: 64G
  # Kubernetes Secrets that become secrets of their namespace's tenant, as
  # {namespace: team-a, secret: github, key: token, name: github-token}
  grants: []
  lease: 15s
  resources:
    requests: { cpu: 20m, memory: 32Mi }
    limits: { memory: 256Mi }
  env: {}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

ingress:
  enabled: false
  className: ""
  tlsSecret: "" # for *.DOMAIN
  annotations: {}

networkPolicy:
  enabled: true
  apiFrom: [] # NetworkPolicy peers that may call the API; empty for all
  metricsFrom: [] # those that may read /metrics on port 8081 of workers and API pods; empty for none

podDisruptionBudget:
  enabled: true
  workersUnavailable: 1
