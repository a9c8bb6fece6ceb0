"""The operating system's side of workers: exits, marks, ports and limits."""
