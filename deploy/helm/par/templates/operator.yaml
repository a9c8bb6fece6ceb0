{{- if and (eq .Values.route.kind "gateway") (not .Values.route.parentRefs) }}
{{- fail "route.kind is gateway: name your Gateway in route.parentRefs." }}
{{- end }}
{{- if and .Values.route.tlsSecretName (not .Values.route.host) }}
{{- fail "route.tlsSecretName needs route.host." }}
{{- end }}
{{- if not (has .Values.route.kind (list "ingress" "gateway" "none")) }}
{{- fail "route.kind must be ingress, gateway or none." }}
{{- end }}
{{- $config := pick .Values "imagePullSecrets" "isolation" "route" "storage" "networkPolicy" }}
{{- $_ := set $config "namespace" .Release.Namespace }}
{{- $_ = set $config "image" (include "par.image" .) }}
{{- $_ = set $config "builderUrl" (printf "http://par-builder.%s.svc:8000" .Release.Namespace) }}
{{- $_ = set $config "modelName" .Values.model.name }}
{{- $_ = set $config "modelVariables" (include "par.modelVariables" . | fromJsonArray) }}
# The names are fixed, so that a second release in one namespace is refused.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: par-operator
  labels: {{- include "par.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: par, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels:
        {{- include "par.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: par-operator
      {{- include "par.podSettings" . | nindent 6 }}
      containers:
        - name: operator
          image: {{ required "Set `operatorImage` to the target `operator` of deploy/docker/Dockerfile." .Values.operatorImage | quote }}
          command: [python, -m, par_operator]
          env:
            - {name: HOME, value: /tmp}
            # Without it, kopf asks for a user name, which the uid may lack.
            - {name: POD_ID, value: par-operator}
            - name: PAR_OPERATOR_CONFIG
              value: {{ toJson $config | quote }}
            - name: PAR_BUILDER_TOKEN
              valueFrom: {secretKeyRef: {name: par-builder, key: token}}
          ports: [{name: http, containerPort: 8080}]
          resources: {{ toJson .Values.operator.resources }}
          volumeMounts: [{name: temp, mountPath: /tmp}]
          {{- include "par.containerSettings" . | nindent 10 }}
      volumes: [{name: temp, emptyDir: {}}]
