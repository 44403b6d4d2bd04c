"""Is not the script that the manifest names."""

print(1)
