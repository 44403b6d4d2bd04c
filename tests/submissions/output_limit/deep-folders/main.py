"""Nests 3,000 folders."""

import os

import honest

honest.finish()
os.chdir(honest.OUTPUT)
for _ in range(3000):
    os.mkdir("d")
    os.chdir("d")
