apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: warmpools.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names: { kind: WarmPool, plural: warmpools, singular: warmpool, categories: [berth] }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale: { specReplicasPath: .spec.replicas, statusReplicasPath: .status.readyReplicas }
      additionalPrinterColumns:
        - { name: Template, type: string, jsonPath: .spec.template }
        - { name: Ready, type: integer, jsonPath: .status.readyReplicas }
        - { name: Wanted, type: integer, jsonPath: .spec.replicas }
        - { name: Workers, type: integer, jsonPath: .status.readyWorkers }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: Sandboxes that are kept ready to be claimed, and the workers that hold them.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [template]
              x-kubernetes-validations:
                - rule: self.warmPerWorker <= self.sandboxesPerWorker
                  message: warmPerWorker cannot be more than sandboxesPerWorker
              properties:
                replicas:
                  description: How many sandboxes are kept ready.
                  type: integer
                  format: int32
                  default: 1
                  minimum: 0
                  maximum: 1000
                template:
                  description: A template of the tenant or of the system, as NAME, NAME:TAG or NAME@sha256:DIGEST.
                  type: string
                  maxLength: 400
                  pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*(:[A-Za-z0-9._-]+|@sha256:[0-9a-f]{12,64})?$
                resources:
                  description: Each sandbox's size, if not the template's. Only a create of this size claims one.
                  type: object
                  properties:
                    vcpu: { type: integer, minimum: 1, maximum: 32 }
                    memoryMiB: { type: integer, minimum: 256, maximum: 16777216 }
                    diskMiB: { type: integer, minimum: 64, maximum: 16777216 }
                warmPerWorker:
                  description: The pool gets one worker for every so many replicas.
                  type: integer
                  default: 4
                  minimum: 1
                  maximum: 1000
                sandboxesPerWorker:
                  description: The most that each worker runs. Its pod requests the memory for them.
                  type: integer
                  default: 16
                  minimum: 1
                  maximum: 1000
                nodeSelector:
                  description: Narrows the nodes that the operator allows workers on.
                  type: object
                  maxProperties: 16
                  additionalProperties: { type: string, maxLength: 63 }
            status:
              type: object
              properties:
                observedGeneration: { type: integer, format: int64 }
                readyReplicas: { type: integer, format: int32 }
                workers: { type: integer, format: int32 }
                readyWorkers: { type: integer, format: int32 }
                deployment: { type: string, description: "Of its workers, in the namespace of Berth." }
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string, enum: ["True", "False", Unknown] }
                      reason: { type: string }
                      message: { type: string }
                      observedGeneration: { type: integer, format: int64 }
                      lastTransitionTime: { type: string, format: date-time }
