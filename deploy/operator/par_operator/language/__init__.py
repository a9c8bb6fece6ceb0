"""The `LanguageAgent` resource: a sentence, made into a workflow and run in a pod."""
