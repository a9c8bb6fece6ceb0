name: python-exec
version: 0.1.0
description: Runs Python in sandboxed sessions that keep their variables and files between calls.
exports:
  - {name: execute, handler: "par_python_exec.exports:execute"}
  - {name: execute_stream, handler: "par_python_exec.exports:execute_stream"}
  - {name: run_command, handler: "par_python_exec.exports:run_command"}
  - {name: get_info, handler: "par_python_exec.exports:get_info"}
  - {name: list_sessions, handler: "par_python_exec.exports:list_sessions"}
  - {name: get_session, handler: "par_python_exec.exports:get_session"}
  - {name: read_file, handler: "par_python_exec.exports:read_file"}
  - {name: close_session, handler: "par_python_exec.exports:close_session"}
app: par_python_exec.app:create_app
grpc: par_python_exec.grpc_service:register
resources: {cpu: 2, memory: 2GB, processes: 1024}
affinity: session_id
timeout: 15m
network: false
installs: true
modes:
  par: {executor: subprocess}
  standalone: {executor: docker, fallback_executor: subprocess}
