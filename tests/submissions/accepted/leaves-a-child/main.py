"""Exits while a child in another session holds its stdout."""

import subprocess

import honest

subprocess.Popen(["sleep", "600"], start_new_session=True)
honest.finish()
