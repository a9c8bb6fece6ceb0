"""From a description to a spec, and from the spec to a checked agent folder."""
