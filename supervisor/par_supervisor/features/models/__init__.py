"""The model gateway, budgets, usage and the record of model calls. See docs/models.md."""
