"""python-exec beside ipykernel. Run: make bench-python-exec"""
