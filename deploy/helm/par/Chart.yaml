apiVersion: v2
name: par
description: Runs PAR agents on Kubernetes, from Agent and LanguageAgent resources.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
