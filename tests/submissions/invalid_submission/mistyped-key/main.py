"""Is never run."""

print(1)
