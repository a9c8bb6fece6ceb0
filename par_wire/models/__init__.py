"""What `ctx.model` and the model gateway share: endpoints, prices, retries and usage."""
