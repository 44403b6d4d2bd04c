"""One module a command. Modules import the library inside their functions, so that --help is quick."""
