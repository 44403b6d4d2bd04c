from edgeref.cli.main import main

main()
