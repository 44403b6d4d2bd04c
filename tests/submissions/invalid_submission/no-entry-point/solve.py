"""Has another name than main.py, and no manifest."""

print(1)
