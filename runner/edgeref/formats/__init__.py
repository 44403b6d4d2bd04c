"""One reader for each file format, shared by every challenge. Readers raise `FormatError`."""
