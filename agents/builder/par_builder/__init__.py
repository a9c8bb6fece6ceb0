"""The builder: from a sentence to an agent, and from a failure to a fix."""
