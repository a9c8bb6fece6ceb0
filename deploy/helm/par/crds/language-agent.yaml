apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: languageagents.par.runtime
spec:
  group: par.runtime
  scope: Namespaced
  names: {kind: LanguageAgent, plural: languageagents, singular: languageagent, categories: [par]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Schedule, type: string, jsonPath: .spec.schedule.cron}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A task in plain words, which the builder makes into a workflow.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z]([a-z0-9-]{0,48}[a-z0-9])?$')
              message: The name must start with a letter, and have up to 50 of a-z, 0-9 and -.
          properties:
            spec:
              type: object
              required: [description]
              x-kubernetes-validations:
                - rule: "!(has(self.schedule) && has(self.mode))"
                  message: Give schedule or mode, not both.
              properties:
                description: {type: string, minLength: 1, maxLength: 10000}
                model: {description: The model that the workflow runs with., type: string}
                schedule:
                  type: object
                  required: [cron]
                  properties: {cron: {type: string}, timezone: {type: string}}
                mode:
                  description: With no schedule. `service`, the default, runs when it is called.
                  type: string
                  enum: [service, autonomous]
                input:
                  description: The input of scheduled runs and cycles.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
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
                build:
                  type: object
                  properties:
                    digest: {type: string}
                    workflow: {type: string}
                    defaults: {type: object, x-kubernetes-preserve-unknown-fields: true}
                failedBuild:
                  type: object
                  properties: {generation: {type: integer}, message: {type: string}}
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
