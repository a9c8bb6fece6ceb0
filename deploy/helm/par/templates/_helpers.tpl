{{- define "par.image" -}}
{{ required "Set `image` to an image built from deploy/docker/Dockerfile." .Values.image }}
{{- end }}

{{- define "par.labels" -}}
app.kubernetes.io/name: par
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* As a JSON list, which is also YAML. */}}
{{- define "par.modelVariables" -}}
{{- $all := list }}
{{- with .Values.model.endpoints }}
{{- $all = append $all (dict "name" "MODEL_ENDPOINTS" "value" (join "," .)) }}
{{- end }}
{{- with .Values.model.mcpServers }}
{{- $all = append $all (dict "name" "MCP_SERVERS" "value" (join "," .)) }}
{{- end }}
{{- with $secret := .Values.model.secretName }}
{{- range list "MODEL_API_KEYS" "OPENAI_API_KEY" "ANTHROPIC_API_KEY" "MCP_TOKENS" }}
{{- $key := dict "name" $secret "key" . "optional" true }}
{{- $all = append $all (dict "name" . "valueFrom" (dict "secretKeyRef" $key)) }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- define "par.podSettings" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "par.containerSettings" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
