"""Prints 20 MB before its time."""

import honest

for _ in range(200):
    print(("step 0.5 of 7.25 " * 5 + "\n") * 1200, end="")
honest.finish()
