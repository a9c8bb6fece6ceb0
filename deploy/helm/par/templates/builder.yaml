{{- $existing := lookup "v1" "Secret" .Release.Namespace "par-builder" }}
apiVersion: v1
kind: Secret
metadata:
  name: par-builder
  labels: {{- include "par.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $existing | quote }}
{{- if .Values.builder.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: par-builder
  labels: {{- include "par.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: par, app.kubernetes.io/component: builder}
  template:
    metadata:
      labels:
        {{- include "par.labels" . | nindent 8 }}
        app.kubernetes.io/component: builder
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      {{- include "par.podSettings" . | nindent 6 }}
      containers:
        - name: builder
          image: {{ include "par.image" . | quote }}
          command: [par-supervisor, serve, --host, 0.0.0.0, --bundled, builder]
          env:
            - {name: HOME, value: /tmp}
            - {name: PAR_DATA_DIR, value: /var/lib/par}
            - {name: PAR_ISOLATION, value: {{ .Values.isolation | quote }}}
            - {name: MODEL_NAME, value: {{ .Values.model.name | quote }}}
            - name: PAR_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: par-builder, key: token}}
            {{- range include "par.modelVariables" . | fromJsonArray }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: http, containerPort: 8000}]
          resources: {{ toJson .Values.builder.resources }}
          volumeMounts: [{name: temp, mountPath: /tmp}, {name: data, mountPath: /var/lib/par}]
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          {{- include "par.containerSettings" . | nindent 10 }}
      volumes: [{name: temp, emptyDir: {}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: par-builder
  labels: {{- include "par.labels" . | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: par, app.kubernetes.io/component: builder}
  ports: [{name: http, port: 8000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: par-builder
  labels: {{- include "par.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: par, app.kubernetes.io/component: builder}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: par, app.kubernetes.io/component: operator}
      ports: [{port: 8000}]
{{- end }}
