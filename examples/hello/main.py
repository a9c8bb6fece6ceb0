def greet(name: str = "world") -> dict[str, str]:
    """Greets someone by name."""
    return {"message": f"Hello, {name}!"}
