"""The checks. Each looks at files and returns findings; none believes the model."""
