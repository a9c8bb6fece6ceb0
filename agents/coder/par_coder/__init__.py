"""The coder: a request goes in, checked Python files come out."""
