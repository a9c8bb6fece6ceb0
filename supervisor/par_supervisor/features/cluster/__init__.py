"""What a supervisor does differently in a pod of the Kubernetes operator."""
