apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templates.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names: { kind: Template, plural: templates, singular: template, categories: [berth] }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Image, type: string, jsonPath: .spec.image }
        - { name: Release, type: string, jsonPath: .status.release, priority: 1 }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: What sandboxes start from. It is the template of the same name in its namespace's tenant.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.image) != has(self.dockerfile)
                  message: give either image or dockerfile
                - rule: has(self.image) || !(has(self.user) || has(self.workdir) || has(self.env))
                  message: user, workdir and env go with image; a Dockerfile has USER, WORKDIR and ENV
                - rule: has(self.dockerfile) || !(has(self.buildArgs) || has(self.target) || has(self.buildNetworkPolicy))
                  message: buildArgs, target and buildNetworkPolicy go with dockerfile
              properties:
                image:
                  description: An image in a registry, named as for Docker. It is pulled when the spec changes.
                  type: string
                  minLength: 1
                  maxLength: 1024
                dockerfile:
                  description: The text of a Dockerfile. It has no context, so COPY takes here-documents or --from.
                  type: string
                  minLength: 1
                  maxLength: 262144
                description: { type: string, maxLength: 1024 }
                user: { type: string }
                workdir: { type: string }
                env: { type: object, additionalProperties: { type: string } }
                buildArgs: { type: object, additionalProperties: { type: string } }
                target: { type: string, description: The stage to build. }
                registryAuth:
                  type: object
                  required: [username, secret]
                  properties:
                    username: { type: string }
                    secret: { type: string, description: The name of the grant that holds the password. }
                resources:
                  description: The size of sandboxes that ask for none.
                  type: object
                  properties:
                    vcpu: { type: integer, minimum: 1, maximum: 32 }
                    memoryMiB: { type: integer, minimum: 256, maximum: 16777216 }
                    diskMiB: { type: integer, minimum: 64, maximum: 16777216 }
                start:
                  description: A command that is already running in every sandbox.
                  type: object
                  properties:
                    command: { type: string, description: A line for /bin/sh. }
                    ready: { type: string, description: A line for /bin/sh that is tried until it succeeds. }
                    user: { type: string }
                    timeoutSeconds: { type: integer, minimum: 1 }
                networkPolicy:
                  description: The policy of sandboxes that bring none, as the native API takes it.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                buildNetworkPolicy:
                  description: The policy of the Dockerfile's steps.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                observedGeneration: { type: integer, format: int64 }
                build: { type: string, description: 'The latest build, for "berth build logs".' }
                release: { type: string, description: What the template's name means now. }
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
