"""How a worker's process comes to be: the template, confinement, and the main function."""
