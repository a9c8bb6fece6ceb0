# No image is published: build both from deploy/docker/Dockerfile, and push them to your registry.
image: ""
operatorImage: ""
imagePullSecrets: []

# As `par-supervisor serve --isolation`: strict, auto or best-effort.
isolation: auto

# For the builder, LanguageAgents, and Agents whose package has `model`.
model:
  endpoints: []
  name: ""
  mcpServers: []
  # A Secret with any of MODEL_API_KEYS, OPENAI_API_KEY, ANTHROPIC_API_KEY and MCP_TOKENS.
  secretName: ""

# How /agents/NAME is reached from outside.
route:
  kind: ingress # or gateway, or none
  host: ""
  publicUrl: "" # such as https://agents.example.com, for A2A's agent cards
  annotations: {}
  className: "" # ingress
  tlsSecretName: "" # ingress
  parentRefs: [] # gateway

# Claims that the operator makes, unless a resource's spec.storage says otherwise.
storage:
  size: 10Gi
  className: ""

networkPolicy:
  # Who may reach Agents' public ports, which ask for a token: any pod that is not an agent.
  # Add an ipBlock for a load balancer that connects to pods directly.
  clients:
    - namespaceSelector: {}
      podSelector:
        matchExpressions: [{key: par.runtime/kind, operator: DoesNotExist}]
  # What agents may reach besides DNS and their `calls`: packages, dependencies, models and tools.
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: par.runtime/kind, operator: DoesNotExist}]

operator:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 512Mi}

builder:
  enabled: true # LanguageAgents need it
  resources:
    requests: {cpu: 50m, memory: 384Mi}
    limits: {cpu: "2", memory: 1Gi}
