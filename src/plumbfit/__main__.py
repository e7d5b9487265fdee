from plumbfit.cli.main import main

main()
