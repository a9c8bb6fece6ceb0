"""The model gateway, beside a direct call and LiteLLM's proxy."""
