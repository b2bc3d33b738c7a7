from autohedge.cli.main import main

main()
