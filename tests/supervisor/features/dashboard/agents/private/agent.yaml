name: private
version: 1.0.0
app: main:app
replicas: 2
