name: gradio
version: 0.1.0
command: [env, GRADIO_SERVER_PORT=$PORT, python, app.py]
environment:
  GRADIO_ANALYTICS_ENABLED: 'False'
