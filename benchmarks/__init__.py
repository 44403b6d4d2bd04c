"""Speed and memory targets, as ratios measured side by side. Run `python -m benchmarks [NAME...]`."""
