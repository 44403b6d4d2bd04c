"""Names a program that is not installed."""

print(1)
