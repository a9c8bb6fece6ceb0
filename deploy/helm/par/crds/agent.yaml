apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: agents.par.runtime
spec:
  group: par.runtime
  scope: Namespaced
  names: {kind: Agent, plural: agents, singular: agent, categories: [par]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Pods, type: integer, jsonPath: .status.readyReplicas}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A package, served by PAR. Its name must be the name in the package.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z]([a-z0-9-]{0,48}[a-z0-9])?$')
              message: The name must start with a letter, and have up to 50 of a-z, 0-9 and -.
          properties:
            spec:
              type: object
              required: [package]
              x-kubernetes-validations:
                - rule: "!(has(self.replicas) && has(self.autoscaling))"
                  message: Give replicas or autoscaling, not both.
              properties:
                package:
                  type: object
                  required: [url, sha256]
                  properties:
                    url:
                      description: An http or https URL. Write a comma as %2C and a space as %20.
                      type: string
                      maxLength: 4096
                      pattern: ^https?://[^\s#,]+$
                    sha256: {type: string, pattern: "^[0-9a-f]{64}$"}
                replicas:
                  description: Pods; 1 by default. Several take no runs or A2A tasks.
                  type: integer
                  minimum: 0
                  maximum: 1000
                autoscaling:
                  type: object
                  required: [maxReplicas]
                  x-kubernetes-validations:
                    - rule: self.minReplicas <= self.maxReplicas
                      message: minReplicas is above maxReplicas.
                  properties:
                    minReplicas: {type: integer, minimum: 1, default: 1}
                    maxReplicas: {type: integer, minimum: 1, maximum: 1000}
                    cpuPercent: {type: integer, minimum: 1, default: 80}
                calls:
                  description: Whom it may call, in place of the package's `calls`.
                  type: array
                  items: {type: string}
                config:
                  description: Overrides by dotted key, as for `par-supervisor config set`.
                  type: object
                  additionalProperties: {type: string}
                anonymous: {description: Take calls with no token., type: boolean}
                route: {description: Serve /agents/NAME outside., type: boolean, default: true}
                workspace:
                  description: With several pods and neither key, the workspace is read-only.
                  type: object
                  maxProperties: 1
                  properties:
                    claimName: {description: A claim that all its pods share., type: string}
                    scratch: {description: Each pod has its own., type: boolean}
                mounts:
                  description: Claims whose files it may use, at the path in PAR_MOUNT_NAME.
                  type: array
                  maxItems: 20
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, claimName]
                    properties:
                      name: {type: string, pattern: "^[a-z]([a-z0-9-]{0,48}[a-z0-9])?$"}
                      claimName: {type: string}
                      writable: {type: boolean}
                secrets:
                  description: Variables, each from a key of a Secret in this namespace.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, secretKeyRef]
                    properties:
                      name:
                        type: string
                        maxLength: 128
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        x-kubernetes-validations:
                          - rule: "!self.matches('^(PAR_|LD_|PYTHON(PATH|HOME)$|PATH$|HOME$)')"
                            message: This variable would change PAR itself. Choose another name.
                      secretKeyRef:
                        type: object
                        required: [name, key]
                        properties: {name: {type: string}, key: {type: string}}
                resources:
                  description: The container's requests and limits.
                  type: object
                  properties:
                    requests:
                      type: object
                      additionalProperties: {x-kubernetes-int-or-string: true}
                    limits:
                      type: object
                      additionalProperties: {x-kubernetes-int-or-string: true}
                storage:
                  description: Read once, when the operator makes the claim.
                  type: object
                  properties: {size: {type: string}, className: {type: string}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                version: {type: string}
                readyReplicas: {type: integer}
                calls: {type: array, items: {type: string}}
                package:
                  type: object
                  properties:
                    sha256: {type: string}
                    manifest: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
