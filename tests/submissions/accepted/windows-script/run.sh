#!/bin/sh
set -e
cp "$2"/* "$4"
echo 0.001
