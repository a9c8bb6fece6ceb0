"""The Kubernetes operator: turns `Agent` and `LanguageAgent` resources into pods of PAR."""
